"""Layer normalization, of Ba, Kiros and Hinton (2016)."""

from typing import Any

import numpy as np

from jarilo.devices import Array, Launch
from jarilo.units.layers.columns import Columns
from jarilo.units.layers.declarations import buffer
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.normalization import Normalization, NormalizationGradient, Scaling, as_rows

_MIN_LANES, _MAX_LANES = 32, 256


class LayerNorm(Normalization, saved_as="LayerNorm", fuses=Fuses.MEMORY):
    """Standardizes over the last axis: a vector's features, or the channels of each pixel."""

    # For each row: the mean, and 1 / deviation.
    moments: Array = buffer(lambda layer: (layer.input.size // layer.input.shape[-1], 2))

    def numpy_run(self) -> None:
        values = as_rows(self.input)
        inverse = 1 / np.sqrt(values.var(1, dtype=float) + self.epsilon)
        self.moments.assign(np.stack([values.mean(1, dtype=float), inverse], axis=1))
        moments = self.moments.mem
        as_rows(self.output)[:] = self.numpy_finish((values - moments[:, :1]) * moments[:, 1:])

    def kernel_init(self) -> None:
        arguments = self.input, self.scale, self.shift, self.moments, self.output, self.epsilon
        self.launches = [_by_rows(_columns(self), "normalize_rows", *arguments)]


class GDLayerNorm(NormalizationGradient, of=LayerNorm, fuses=Fuses.MEMORY):
    moments: Array

    def numpy_run(self) -> None:
        mean, inverse = self.moments.mem[:, :1], self.moments.mem[:, 1:]
        standard = (as_rows(self.input) - mean) * inverse
        error = self.numpy_pass_back(standard)
        if self.need_err_input:
            # Each input has also moved its row's mean and variance.
            level, slope = (x.mean(1, keepdims=True) for x in (error, error * standard))
            self.blend_err_input((error - level - standard * slope) * inverse)

    def kernel_init(self) -> None:
        columns, line = _columns(self), (self.scale, self.shift, self.moments)
        sources = self.input, *line, self.err_output, self.late_slopes()
        if self.trained:
            self.launches = [
                columns.by_chunks("sum_errors", *sources, columns.sums, columns.rows),
                columns.add_chunks(self.gradient_scale, self.gradient_shift),
            ]
        if self.need_err_input:
            self.launches += [_by_rows(columns, "pass_errors", *sources, *self.blend_arguments())]


def _columns(unit: Scaling) -> Columns:
    # A group takes a row, of which each lane should have a few values.
    lanes = min(max(unit.scale.size // 4, _MIN_LANES), _MAX_LANES)
    defines = {"ACTIVATION": unit.activation.upper(), "COLUMNS": unit.scale.size}
    return Columns(unit.kernel_device, "layer_norm", defines, unit.input, lanes)


def _by_rows(columns: Columns, kernel: str, *arguments: Any) -> Launch:
    program, rows = columns.program, columns.rows
    groups = program.groups_for(rows * program.lanes, cost=columns.count)
    return program.plan(kernel, *arguments, rows, groups=groups)
