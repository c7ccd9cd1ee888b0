"""What BatchNorm and LayerNorm share: a scale and a shift for each channel."""

from typing import Any, ClassVar

from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import JariloValueError
from jarilo.ops.activations import ACTIVATIONS
from jarilo.units.layers.activated import Activated, ActivatedLayer
from jarilo.units.layers.declarations import Role, parameter, setting
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.net_unit import NetUnit


def channels(unit: NetUnit) -> Shape:
    return unit.input.shape[-1:]


class OverChannels(NetUnit):
    def output_shape(self) -> Shape:
        if len(shape := self.input.shape) < 2:
            raise JariloValueError(f"the input has shape {shape}, and so no axis of channels")
        return shape


class Scaling(OverChannels, Activated):
    centres: ClassVar[bool] = True  # whether it subtracts the mean, and has a shift
    scale: Array = parameter(Role.SCALE, channels, fill=1)
    shift: Array = parameter(Role.BIAS, channels, fill=0)

    def numpy_finish(self, standard: NDArray[Any]) -> NDArray[Any]:
        """The output for standardized inputs."""
        shift = self.shift.mem if self.centres else 0
        return ACTIVATIONS[self.activation].apply(standard * self.scale.mem + shift)


class Normalization(Scaling, ActivatedLayer, abstract=True):
    """output = activation((input - mean) / sqrt(variance + epsilon) * scale + shift)

    `scale` and `shift` have a value for each channel or feature: the last axis.
    """

    epsilon: float = setting(validation.number, 1e-5, above=0)


class NormalizationGradient(Scaling, GradientUnit):
    """Makes `err_input` and, unless the layer is frozen, `gradient_scale` and `gradient_shift`."""

    from_forward: ClassVar[tuple[str, ...]] = ("input", "output", "frozen")
    gradient_scale: Array
    gradient_shift: Array

    def numpy_pass_back(self, standard: NDArray[Any]) -> NDArray[Any]:
        """The reverse of `numpy_finish`: make the gradients, and return the error of `standard`."""
        kept = (
            self.rows_of(self.kept())[: len(standard)]
            if self.is_late
            else self.numpy_finish(standard)
        )
        slopes = ACTIVATIONS[self.activation].derivative(kept)
        error = self.rows_of(self.err_output)[: len(standard)] * slopes
        if self.trained:
            self.gradient_scale.assign((error * standard).sum(0, dtype=float))
        if "shift" in self.trained:
            self.gradient_shift.assign(error.sum(0, dtype=float))
        return error * self.scale.mem

    def late_slopes(self) -> Array | None:
        return self.kept() if self.is_late else None
