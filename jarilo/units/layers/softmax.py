"""The softmax of the last axis, for use inside a net."""

from typing import Any

import numpy as np

from jarilo.devices import Program
from jarilo.graph import Workflow
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer
from jarilo.units.layers.normalization import OverChannels

_MIN_LANES, _MAX_LANES = 32, 256


class _ByRows(OverChannels):
    def _plan(self, kernel: str, *arguments: Any) -> None:
        columns, dtype = self.input.shape[-1], self.input.dtype
        lanes = min(max(columns // 4, _MIN_LANES), _MAX_LANES)
        program = Program(self.kernel_device, "softmax_layer", dtype=dtype, lanes=lanes)
        rows = self.input.size // columns
        groups = program.groups_for(rows * program.lanes, cost=columns)
        self.launches = [program.plan(kernel, *arguments, rows, columns, groups=groups)]


class Softmax(_ByRows, Layer, saved_as="Softmax", fuses=Fuses.MEMORY):
    """output = exp(input) / its sum along the last axis. A cross-entropy loss has its own."""

    def __init__(self, workflow: Workflow | None, *, name: str | None = None) -> None:
        super().__init__(workflow, name=name)
        self.activation = "softmax"  # which tells a loss that these are no logits

    def numpy_run(self) -> None:
        powers = np.exp(self.input.mem - self.input.mem.max(-1, keepdims=True))
        self.output.assign(powers / powers.sum(-1, keepdims=True))

    def kernel_init(self) -> None:
        self._plan("softmax", self.input, self.output)


class GDSoftmax(_ByRows, GradientUnit, of=Softmax, fuses=Fuses.MEMORY):
    def declare(self) -> None:
        super().declare()
        self.demand("output")

    def numpy_run(self) -> None:
        if self.need_err_input:
            y, error = self.output.mem, self.err_output.mem
            self.blend_err_input(y * (error - (y * error).sum(-1, keepdims=True)))

    def kernel_init(self) -> None:
        if self.need_err_input:
            self._plan("pass_errors", self.output, self.err_output, *self.blend_arguments())
