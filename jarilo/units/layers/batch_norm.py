"""Batch normalization, of Ioffe and Szegedy (2015)."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, Launch
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.units.layers.minibatch import Minibatch
from jarilo.units.layers.normalization import (
    Columns,
    Normalization,
    NormalizationGradient,
    as_rows,
)

_RUNNING = ("running_mean", "running_variance")
_MEASURED = ("batch_mean", "batch_variance")


class BatchNorm(Normalization):
    """Standardizes each channel over the samples in use and all their pixels.

    In training it uses the minibatch's moments, and moves the running ones towards them by
    `momentum`, as PyTorch does. Otherwise, and while it is frozen, it uses the running ones.
    """

    compiled_in = (*Normalization.compiled_in, *_RUNNING, "momentum")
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

    def statistic_names(self) -> tuple[str, ...]:
        return _RUNNING

    def prepare(self) -> None:
        super().prepare()
        validation.number("momentum", self.momentum, least=0, most=1)
        for moment in (self.batch_mean, self.batch_variance):
            moment.allocate(self.scale.shape, self.scale.dtype)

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
                running.assign((1 - self.momentum) * running.mem + self.momentum * value)

    def kernel_init(self) -> None:
        columns = Columns(self.kernel_device, "batch_norm", self.input, self.activation)
        measured, running, extent = _moments(self, True), _moments(self, False), _extent(self)

        def normalize(moments: list[Array]) -> Launch:
            line = *moments, self.scale, self.shift, self.epsilon
            return columns.by_chunks("normalize_columns", self.input, self.output, *line, *extent)

        merged = columns.sums, *measured, *running, self.momentum, columns.chunks
        self.launches = [
            columns.by_chunks("measure_chunks", self.input, columns.sums, *extent),
            columns.program.plan("merge_chunks", *merged, *extent, groups=columns.strips),
            normalize(measured),
        ]
        self._with_running = [normalize(running)]

    def kernel_run(self) -> None:
        for launch in self.launches if _measures(self) else self._with_running:
            launch()


class GDBatchNorm(NormalizationGradient, of=BatchNorm):
    from_forward = (
        *NormalizationGradient.from_forward,
        *(*_MEASURED, *_RUNNING, "epsilon", "minibatch"),
    )
    compiled_in = (*NormalizationGradient.compiled_in, "epsilon", "minibatch")
    epsilon: float
    minibatch: Minibatch

    def numpy_run(self) -> None:
        standard, deviation = _standardize(self, _rows_in_use(self))
        error = self.pass_line(standard)
        if _measures(self) and (count := len(standard)):
            # Each input has also moved the mean and the variance.
            moved = self.gradient_shift.mem + standard * self.gradient_scale.mem
            error -= self.scale.mem * moved / count
        if self.need_err_input:
            spare = len(as_rows(self.input)) - len(error)
            self.blend_err_input(np.pad(error / deviation, ((0, spare), (0, 0))))

    def kernel_init(self) -> None:
        columns = Columns(self.kernel_device, "batch_norm", self.input, self.activation)
        sources = self.input, self.err_output, self.slopes or None
        gradients = self.gradient_scale, self.gradient_shift

        def plan(measured: bool) -> list[Launch]:
            line = *_moments(self, measured), self.scale, self.shift, self.epsilon, *_extent(self)
            launches = []
            if not self.frozen:
                launches.append(columns.by_chunks("sum_errors", *sources, columns.sums, *line))
                launches.append(columns.add_chunks(*gradients))
            if self.need_err_input:
                moved = gradients if measured else (None, None)
                result = self.err_input, self.err_input_alpha, self.err_input_beta
                launches.append(columns.by_chunks("pass_errors", *sources, *moved, *result, *line))
            return launches

        self.launches, self._with_running = plan(not self.frozen), plan(False)

    def kernel_run(self) -> None:
        for launch in self.launches if _measures(self) else self._with_running:
            launch()


def _measures(unit: BatchNorm | GDBatchNorm) -> bool:
    return bool(unit.minibatch.training) and not unit.frozen


def _moments(unit: BatchNorm | GDBatchNorm, measured: bool) -> list[Array]:
    return [getattr(unit, name) for name in (_MEASURED if measured else _RUNNING)]


def _extent(unit: BatchNorm | GDBatchNorm) -> tuple[Array, int, int]:
    """The samples in use, all samples, and the pixels of each."""
    return unit.minibatch.valid_rows, unit.input.shape[0], math.prod(unit.input.shape[1:-1])


def _rows_in_use(unit: BatchNorm | GDBatchNorm) -> NDArray[Any]:
    _, samples, pixels = _extent(unit)
    return as_rows(unit.input)[: unit.minibatch.rows_in_use(samples) * pixels]


def _standardize(
    unit: BatchNorm | GDBatchNorm, values: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The standardized values, and the deviation that they were divided by."""
    mean, variance = (moment.mem for moment in _moments(unit, _measures(unit)))
    deviation = np.sqrt(variance + unit.epsilon)
    return (values - mean) / deviation, deviation
