"""Join: a layer with several inputs, and its gradient unit with an error for each."""

from typing import ClassVar

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.graph import Workflow
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer, shaped_array


class Join(Layer):
    """Makes `output` from `inputs`, a list of two or more Arrays."""

    inputs: list[Array]

    def __init__(self, workflow: Workflow | None, *, name: str | None = None) -> None:
        super().__init__(workflow, name=name)
        self.undemand("input")
        self.demand("inputs")

    def link_inputs(self, sources: tuple[Layer, ...]) -> None:
        self.inputs = [source.output for source in sources]

    def first_input(self) -> Array:
        return checked_inputs(self.inputs)[0]


class JoinGradient(GradientUnit):
    """Makes `err_inputs`, with an Array for each of the layer's `inputs`, and no `err_input`."""

    from_forward: ClassVar[tuple[str, ...]] = ("inputs", "output")
    identified_by = ("inputs",)
    result_attrs = ("err_inputs",)
    compiled_in = (*GradientUnit.compiled_in, "err_inputs")
    inputs: list[Array]

    def declare(self) -> None:
        self.demand("inputs", "err_output")
        self.err_inputs: list[Array] = []

    def output_shape(self) -> Shape:
        """The shape of the layer's output, or an error if the inputs do not fit."""
        raise NotImplementedError

    def err_input_for(self, source: int) -> Array:
        self.err_inputs += [Array() for _ in range(len(self.err_inputs), source + 1)]
        return self.err_inputs[source]

    def prepare(self) -> None:
        if (self.err_input_alpha, self.err_input_beta) != (1, 0):
            raise JariloValueError("it has an error for each input, and takes no alpha or beta")
        first = checked_inputs(self.inputs)[0]
        validation.real_dtype("the input", first.dtype)
        shaped_array(self, "err_output", self.output_shape(), like=first)
        if validation.switch("need_err_input", self.need_err_input):
            for index, array in enumerate(self.inputs):
                self.err_input_for(index).allocate(array.shape, array.dtype)


def checked_inputs(inputs: object) -> list[Array]:
    if not isinstance(inputs, list | tuple) or not all(isinstance(x, Array) for x in inputs):
        raise JariloTypeError("inputs must be a list of Arrays")
    if len(inputs) < 2:
        raise GraphError(f"it takes two or more inputs, not {len(inputs)}")
    return list(inputs)


def common_shape(inputs: list[Array]) -> Shape:
    if len({(array.shape, array.dtype) for array in inputs}) > 1:
        raise JariloValueError(f"its inputs must be alike, but they are {listed(inputs)}")
    return inputs[0].shape


def listed(inputs: list[Array]) -> str:
    return " and ".join(f"{array.dtype} of {array.shape}" for array in inputs)
