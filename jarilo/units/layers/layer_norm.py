"""Layer normalization, of Ba, Kiros and Hinton (2016); RMSNorm, of Zhang and Sennrich (2019)."""

from typing import Any

import numpy as np

from jarilo.devices import Array, Launch
from jarilo.units.layers.columns import Columns
from jarilo.units.layers.declarations import Role, buffer, parameter
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.layer import Packed
from jarilo.units.layers.normalization import (
    Normalization,
    NormalizationGradient,
    Scaling,
    channels,
)

_MIN_LANES, _MAX_LANES = 32, 256


class LayerNorm(Normalization, saved_as="LayerNorm", fuses=Fuses.MEMORY):
    """Standardizes over the last axis: a vector's features, or the channels of each pixel."""

    packed = Packed.TOO
    # For each row: the mean, and 1 / deviation.
    moments: Array = buffer(lambda layer: (layer.input.size // layer.input.shape[-1], 2))

    def numpy_run(self) -> None:
        values, moments = self.rows_of(self.input), self.rows_of(self.moments)
        mean = values.mean(1, dtype=float, keepdims=True) * self.centres
        inverse = 1 / np.sqrt(np.square(values - mean).mean(1, keepdims=True) + self.epsilon)
        moments[:] = np.hstack([mean, inverse])
        self.rows_of(self.output)[:] = self.numpy_finish((values - moments[:, :1]) * moments[:, 1:])

    def kernel_init(self) -> None:
        arguments = self.input, self.scale, self.shift or None, self.moments, self.output
        self.launches = [_by_rows(self, _columns(self), "normalize_rows", *arguments, self.epsilon)]


class GDLayerNorm(NormalizationGradient, of=LayerNorm, fuses=Fuses.MEMORY):
    moments: Array

    def numpy_run(self) -> None:
        mean, inverse = np.hsplit(self.rows_of(self.moments), 2)
        standard = (self.rows_of(self.input) - mean) * inverse
        error = self.numpy_pass_back(standard)
        if self.need_err_input:
            # Each input has also moved its row's mean and variance.
            level, slope = (x.mean(1, keepdims=True) for x in (error, error * standard))
            self.blend_err_input((error - level * self.centres - standard * slope) * inverse)

    def kernel_init(self) -> None:
        columns, line = _columns(self), (self.scale, self.shift or None, self.moments)
        sources = self.input, *line, self.err_output, self.late_slopes()
        if self.trained:
            of_shift = self.gradient_shift or Array.zeros(columns.count, self.scale.dtype)
            self.launches = [
                columns.by_chunks(
                    "sum_errors", *sources, columns.sums, self.used_rows, columns.rows
                ),
                columns.add_chunks(self.gradient_scale, of_shift),
            ]
        if self.need_err_input:
            arguments = *sources, *self.blend_arguments()
            self.launches.append(_by_rows(self, columns, "pass_errors", *arguments))


class _Uncentred(Scaling):
    centres = False
    shift: Array = parameter(Role.BIAS, channels, fill=0, when="centres")


class RMSNorm(_Uncentred, LayerNorm, saved_as="RMSNorm", fuses=Fuses.MEMORY):
    """output = activation(input / sqrt(mean(input ** 2) + epsilon) * scale), over the last axis."""

    packed = Packed.TOO


class GDRMSNorm(_Uncentred, GDLayerNorm, of=RMSNorm, fuses=Fuses.MEMORY):
    pass


def _columns(unit: Scaling) -> Columns:
    # A group takes a row, of which each lane should have a few values.
    lanes = min(max(unit.scale.size // 4, _MIN_LANES), _MAX_LANES)
    defines = {
        "ACTIVATION": unit.activation.upper(),
        "COLUMNS": unit.scale.size,
        "CENTRES": unit.centres,
    }
    return Columns(unit.kernel_device, "layer_norm", defines, unit.input, lanes)


def _by_rows(unit: Scaling, columns: Columns, kernel: str, *arguments: Any) -> Launch:
    program, rows = columns.program, columns.rows
    groups = program.groups_for(rows * program.lanes, cost=columns.count)
    return program.plan(kernel, *arguments, unit.used_rows, rows, groups=groups)
