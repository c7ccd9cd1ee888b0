"""An activation as a layer of its own."""

from typing import Any

from jarilo import validation
from jarilo.devices import Array, Launch, Shape
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.ops.activations import WITH_FACTOR, Activate, curve_for, program_for
from jarilo.units.layers.activated import ActivatedLayer, activation_name, checked_activation
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer, shaped_array

_MAX_FACTOR = 1e30  # It becomes a literal in float32.


class Activation(ActivatedLayer):
    """output = activation(input)

    `factor` is the slope of "linear", which makes it Veles' mul, or of "leaky_relu" below zero.
    """

    compiled_in = (*ActivatedLayer.compiled_in, "factor")

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        activation: str | None,
        factor: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, activation=activation, name=name)
        self.factor = _checked_factor(self.activation, factor)

    def output_shape(self) -> Shape:
        _checked_factor(self.activation, self.factor)
        return self.input.shape

    def late_steps(self) -> list[Launch]:
        return []  # Its own step does all.

    def numpy_run(self) -> None:
        self._step().compute()

    def kernel_init(self) -> None:
        self.launches = self._step().launches(self.device)

    def _step(self) -> Activate:
        return Activate(self.activation, self.input, self.output, self.slopes, self.factor)


class GDActivation(GradientUnit, of=Activation):
    from_forward = (*GradientUnit.from_forward, "slopes", "activation", "factor")
    compiled_in = (*GradientUnit.compiled_in, "output", "slopes", "activation", "factor")

    def __init__(
        self,
        workflow: Workflow | None,
        forward: Layer | None = None,
        *,
        activation: str | None = None,
        factor: float | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(workflow, forward, **settings)
        self.take_given(checked_activation, activation=activation)
        self.take_given(validation.number, factor=factor)

    def declare(self) -> None:
        super().declare()
        self.demand("activation")
        self.activation: str
        self.factor: float | None = None
        self.slopes = Array()

    def prepare(self) -> None:
        self._check_input()
        self.match_forward("activation", "factor")
        self.check_err_output(shape := self.input.shape)
        activation = activation_name(self.activation)
        self._curve = curve_for(activation, _checked_factor(activation, self.factor))
        self._kept = shaped_array(self, self._curve.derived_from, shape, like=self.input)
        self.allocate_err_input()

    def numpy_run(self) -> None:
        if self.need_err_input:
            self.blend_err_input(self.err_output.mem * self._curve.derivative(self._kept.mem))

    def kernel_init(self) -> None:
        if self.need_err_input:
            activation, size = activation_name(self.activation), self.input.size
            program = program_for(activation, self.factor, self.kernel_device, self.input)
            arguments = self.err_output, self._kept, self.err_input, size
            factors = self.err_input_alpha, self.err_input_beta
            groups = program.groups_for(size)
            self.launches = [program.plan("backward", *arguments, *factors, groups=groups)]


def _checked_factor(activation: str, factor: Any) -> float | None:
    if factor is None:
        return None
    if activation not in WITH_FACTOR:
        raise JariloValueError(f"{' and '.join(WITH_FACTOR)} take a factor, but not {activation}")
    # The output's sign tells the side of a leaky ReLU only if its slopes are not negative.
    least = -_MAX_FACTOR if activation == "linear" else 0
    return validation.number("factor", factor, least=least, most=_MAX_FACTOR)
