"""Batch normalization, of Ioffe and Szegedy (2015)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.units.layers import batch_norm_passes as passes
from jarilo.units.layers.minibatch import Minibatch
from jarilo.units.layers.normalization import Normalization, NormalizationGradient, as_rows

_RUNNING = ("running_mean", "running_variance")
_MEASURED = ("batch_mean", "batch_variance")


class BatchNorm(Normalization):
    """Standardizes each channel over the samples in use and all their pixels.

    In training it uses the minibatch's moments, and moves the running ones towards them by
    `momentum`, as PyTorch does. Otherwise, and while it is frozen, it uses the running ones.
    """

    compiled_in = (*Normalization.compiled_in, *_RUNNING, "momentum", "holds_statistics")
    replayable = takes_ending = True
    initial_values: ClassVar[dict[str, float]] = {
        **Normalization.initial_values,
        "running_mean": 0,
        "running_variance": 1,
    }

    def __init__(self, workflow: Workflow | None, *, momentum: float = 0.1, **more: Any) -> None:
        super().__init__(workflow, **more)
        self.momentum = validation.number("momentum", momentum, least=0, most=1)
        self.running_mean, self.running_variance = Array(), Array()
        self.batch_mean, self.batch_variance = Array(), Array()
        self.holds_statistics = False  # in a run that is to change nothing

    @property
    def pace(self) -> float:
        return 0.0 if self.holds_statistics else self.momentum

    @property
    def has_statistics(self) -> bool:
        """Whether the running ones have been measured or given."""
        running = ((getattr(self, name), self.initial_values[name]) for name in _RUNNING)
        return any(array and (array.numpy() != initial).any() for array, initial in running)

    def statistic_names(self) -> tuple[str, ...]:
        return _RUNNING

    def prepare(self) -> None:
        super().prepare()
        validation.number("momentum", self.momentum, least=0, most=1)
        for moment in (self.batch_mean, self.batch_variance):
            moment.allocate(self.scale.shape, self.scale.dtype)

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        if (self.running_variance.numpy() < 0).any():
            raise JariloValueError("the saved running_variance is negative")

    def run(self) -> None:
        if self.device is not None and self.input.size == self.scale.size and _measures(self):
            raise JariloValueError(
                f"{self.label} cannot train on minibatches of one value for each channel, which it "
                "would erase: give each minibatch more samples, freeze it, or use LayerNorm"
            )
        super().run()

    def numpy_run(self) -> None:
        values = _rows_in_use(self)
        if _measures(self) and len(values):
            self._measure(values)
        standard, _ = _standardize(self, values)
        self.output.assign(0)
        as_rows(self.output)[: len(values)] = self.finish(standard)

    def _measure(self, values: NDArray[Any]) -> None:
        mean, variance, count = values.mean(0, dtype=float), values.var(0, dtype=float), len(values)
        self.batch_mean.assign(mean)
        self.batch_variance.assign(variance)
        if count > 1:  # One value says nothing of the variance.
            unbiased = variance * count / (count - 1)
            for running, value in ((self.running_mean, mean), (self.running_variance, unbiased)):
                running.assign((1 - self.pace) * running.mem + self.pace * value)

    def kernel_init(self) -> None:
        self.launches = passes.forward(self.kernel_device, self, measured=True)
        self._with_running = passes.forward(self.kernel_device, self, measured=False)

    def kernel_run(self) -> None:
        for launch in self.launches if _measures(self) else self._with_running:
            launch()


class GDBatchNorm(NormalizationGradient, of=BatchNorm):
    from_forward = (
        *NormalizationGradient.from_forward,
        *(*_MEASURED, *_RUNNING, "epsilon", "minibatch"),
    )
    compiled_in = (*NormalizationGradient.compiled_in, "epsilon", "minibatch")
    replayable = True
    batch_mean: Array
    batch_variance: Array
    running_mean: Array
    running_variance: Array
    epsilon: float
    minibatch: Minibatch

    def numpy_run(self) -> None:
        standard, deviation = _standardize(self, _rows_in_use(self))
        error = self.pass_back(standard)
        if _measures(self) and (count := len(standard)):
            # Each input has also moved the mean and the variance.
            moved = self.gradient_shift.mem + standard * self.gradient_scale.mem
            error -= self.scale.mem * moved / count
        if self.need_err_input:
            spare = len(as_rows(self.input)) - len(error)
            self.blend_err_input(np.pad(error / deviation, ((0, spare), (0, 0))))

    def kernel_init(self) -> None:
        self.launches = passes.backward(self.kernel_device, self, measured=not self.frozen)
        self._with_running = passes.backward(self.kernel_device, self, measured=False)

    def kernel_run(self) -> None:
        for launch in self.launches if _measures(self) else self._with_running:
            launch()


def _measures(unit: BatchNorm | GDBatchNorm) -> bool:
    return bool(unit.minibatch.training) and not unit.frozen


def _rows_in_use(unit: BatchNorm | GDBatchNorm) -> NDArray[Any]:
    samples = unit.minibatch.rows_in_use(unit.input.shape[0])
    return unit.input.mem[:samples].reshape(-1, unit.input.shape[-1])


def _standardize(
    unit: BatchNorm | GDBatchNorm, values: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The standardized values, and the deviation that they were divided by."""
    mean, variance = (moment.mem for moment in passes.moments_of(unit, _measures(unit)))
    deviation = np.sqrt(variance + unit.epsilon)
    return (values - mean) / deviation, deviation
