"""The sum of several branches."""

from typing import Any

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.ops.activations import ACTIVATIONS
from jarilo.units.layers import wiring
from jarilo.units.layers.activated import ActivatedLayer, checked_activation
from jarilo.units.layers.delta import Delta
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.join import Join, common_shape
from jarilo.units.layers.layer import Layer, array_in, shaped_array


class Add(ActivatedLayer, Join):
    """output = activation(the sum of `inputs`), a list of two or more Arrays of one shape."""

    def output_shape(self) -> Shape:
        return common_shape(self.inputs)

    def numpy_run(self) -> None:
        first, *others = (array.mem for array in self.inputs)
        self.output.assign(ACTIVATIONS[self.activation].apply(sum(others, first)))

    def kernel_init(self) -> None:
        self.sources_ = {"add": {"ACTIVATION": self.activation.upper()}}
        program, size = self.build_program(dtype=self.output.dtype), self.output.size
        total = self.inputs[0]
        for count, term in enumerate(self.inputs[1:], start=2):
            arguments = total, term, self.output, size, count == len(self.inputs)
            self.launches.append(program.plan("add", *arguments, groups=program.groups_for(size)))
            total = self.output


class GDAdd(GradientUnit, of=Add):
    """All inputs get the same `err_input`, which without an activation is `err_output` itself."""

    from_forward = ("output", "slopes", "activation")
    identified_by = ("output",)
    compiled_in = (*GradientUnit.compiled_in, "activation")

    def __init__(
        self,
        workflow: Workflow | None,
        forward: Layer | None = None,
        *,
        activation: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(workflow, forward, **settings)
        self.take_given(checked_activation, activation=activation)

    def declare(self) -> None:
        self.demand("output", "err_output")
        self.activation, self.slopes = "linear", Array()

    def prepare(self) -> None:
        if (self.err_input_alpha, self.err_input_beta) != (1, 0):
            raise JariloValueError("it shares its err_input, so it takes no alpha or beta for it")
        output = self.require_array("output")
        validation.real_dtype("output", output.dtype)
        self.match_forward("activation")
        self.check_err_output(output.shape, like="output")
        activation = checked_activation("activation", self.activation)
        kept = shaped_array(self, ACTIVATIONS[activation].derived_from, output.shape, like=output)
        if wiring.overlap(err_input := array_in(self, "err_input"), self.err_output):
            err_input.clear()  # It had no activation before.
        self._delta = Delta(self.err_output, kept, activation, into=err_input)
        err_input.share(self._delta.values)

    def numpy_run(self) -> None:
        self._delta.compute()

    def kernel_init(self) -> None:
        self.launches = self._delta.plan(self.kernel_device)
