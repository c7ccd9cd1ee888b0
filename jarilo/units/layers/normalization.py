"""What BatchNorm and LayerNorm share: a scale and a shift for each channel."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.ops.activations import ACTIVATIONS
from jarilo.units.layers.activated import ActivatedLayer, checked_activation
from jarilo.units.layers.declarations import Role
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import array_in, shaped_array


class Normalization(ActivatedLayer):
    """output = activation((input - mean) / sqrt(variance + epsilon) * scale + shift)

    `scale` and `shift` have a value for each channel or feature: the last axis.
    """

    compiled_in: ClassVar[tuple[str, ...]] = (
        *ActivatedLayer.compiled_in,
        *("scale", "shift", "epsilon"),
    )
    numpy_helpers = ("finish",)
    initial_values: ClassVar[dict[str, float]] = {"scale": 1, "shift": 0}

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        epsilon: float = 1e-5,
        activation: str | None = "linear",
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, activation=activation, name=name)
        self.epsilon = validation.number("epsilon", epsilon, above=0)
        self.scale, self.shift = Array(), Array()

    def output_shape(self) -> Shape:
        return channelled_shape(self.input)

    def parameter_names(self) -> tuple[str, ...]:
        return ("scale", "shift")

    def parameter_roles(self) -> dict[str, Role]:
        return {"scale": Role.SCALE, "shift": Role.BIAS}

    def parameter_shapes(self) -> dict[str, Shape]:
        return dict.fromkeys(self.parameter_names(), self.input.shape[-1:])

    def create_parameters(self) -> None:
        validation.number("epsilon", self.epsilon, above=0)
        shape = self.input.shape[-1:]
        for name, value in self.initial_values.items():
            if not (array := array_in(self, name)):
                array.assign(np.full(shape, value, self.output.dtype))
            shaped_array(self, name, shape, like=self.output)

    def finish(self, standard: NDArray[Any]) -> NDArray[Any]:
        """The output for standardized inputs."""
        return ACTIVATIONS[self.activation].apply(standard * self.scale.mem + self.shift.mem)


class NormalizationGradient(GradientUnit):
    """Makes `err_input` and, unless the layer is frozen, `gradient_scale` and `gradient_shift`."""

    numpy_helpers = (*GradientUnit.numpy_helpers, "pass_back")
    from_forward: ClassVar[tuple[str, ...]] = (
        *GradientUnit.from_forward,
        *("scale", "shift", "activation", "slopes", "frozen"),
    )
    compiled_in: ClassVar[tuple[str, ...]] = (
        *GradientUnit.compiled_in,
        *("gradient_scale", "gradient_shift", "activation", "frozen"),
    )
    result_attrs = (*GradientUnit.result_attrs, "gradient_scale", "gradient_shift")
    scale: Array
    shift: Array
    activation: str
    slopes: Array
    frozen: bool

    def declare(self) -> None:
        self.demand(*(name for name in self.from_forward if name != "slopes"), "err_output")
        self.slopes = Array()
        self.gradient_scale, self.gradient_shift = Array(), Array()

    def prepare(self) -> None:
        self.check_err_output(self.require_array("input").shape)
        if ACTIVATIONS[checked_activation("activation", self.activation)].is_late:
            self.require_array("slopes", like=self.input)
        self.allocate_err_input()
        for name in () if self.frozen else ("gradient_scale", "gradient_shift"):
            array_in(self, name).allocate(self.scale.shape, self.input.dtype)

    def pass_back(self, standard: NDArray[Any]) -> NDArray[Any]:
        """The reverse of `finish`: make the gradients, and return the error of `standard`."""
        activation = ACTIVATIONS[self.activation]
        if activation.is_late:
            slopes = as_rows(self.slopes)[: len(standard)]
        else:
            output = activation.apply(standard * self.scale.mem + self.shift.mem)
            slopes = activation.derivative(output)
        error = as_rows(self.err_output)[: len(standard)] * slopes
        if not self.frozen:
            self.gradient_scale.assign((error * standard).sum(0, dtype=float))
            self.gradient_shift.assign(error.sum(0, dtype=float))
        return error * self.scale.mem


def channelled_shape(array: Array) -> Shape:
    if len(array.shape) < 2:
        raise JariloValueError(f"the input has shape {array.shape}, and so no axis of channels")
    return array.shape


def as_rows(array: Array) -> NDArray[Any]:
    """A view with a row for each pixel of each sample."""
    return array.mem.reshape(-1, array.shape[-1])
