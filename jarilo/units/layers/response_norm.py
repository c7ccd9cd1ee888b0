"""Local response normalization, of Krizhevsky, Sutskever and Hinton (2012)."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, Program
from jarilo.units.layers.declarations import buffer, setting
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer
from jarilo.units.layers.normalization import OverChannels


class _Damping(OverChannels):
    n: int = setting(validation.integer, 5)
    k: float = setting(validation.number, 2.0, above=0)
    alpha: float = setting(validation.number, 1e-4, least=0)
    beta: float = setting(validation.number, 0.75, least=0)
    ratios: Array = buffer()  # output / (k + alpha * S)

    def _reach(self) -> int:
        return min(self.n // 2, self.input.shape[-1] - 1)

    def _numpy_sums(self, rows: NDArray[Any]) -> NDArray[Any]:
        padded = np.pad(rows, ((0, 0), (self._reach(), self._reach())))
        return sliding_window_view(padded, rows.shape[1], axis=1).sum(1)

    def _numpy_base(self) -> NDArray[Any]:
        return self.k + self.alpha * self._numpy_sums(np.square(self.rows_of(self.input)))

    def _plan(self, kernel: str, *operands: Any) -> None:
        x, channels = self.input, self.input.shape[-1]
        program = Program(self.kernel_device, "response_norm", dtype=x.dtype)
        settings = self.k, self.alpha, self.beta, x.size // channels, channels, self._reach()
        groups = program.groups_for(x.size)
        self.launches = [program.plan(kernel, x, *operands, *settings, groups=groups)]


class LocalResponseNorm(_Damping, Layer, saved_as="LocalResponseNorm", fuses=Fuses.MEMORY):
    """output = input / (k + alpha * S) ** beta

    S is the sum of the squares of the channels within n // 2 of this one. As in Veles, and unlike
    in PyTorch and ONNX, `alpha` is not divided by `n`.
    """

    def numpy_run(self) -> None:
        base = self._numpy_base()
        self.rows_of(self.output)[:] = self.rows_of(self.input) * base**-self.beta
        self.rows_of(self.ratios)[:] = self.rows_of(self.output) / base

    def kernel_init(self) -> None:
        self._plan("damp_responses", self.output, self.ratios)


class GDLocalResponseNorm(_Damping, GradientUnit, of=LocalResponseNorm, fuses=Fuses.MEMORY):
    def numpy_run(self) -> None:
        if self.need_err_input:
            error = self.rows_of(self.err_output)
            shared = self._numpy_sums(error * self.rows_of(self.ratios))
            through_sums = 2 * self.alpha * self.beta * self.rows_of(self.input) * shared
            self.blend_err_input(error * self._numpy_base() ** -self.beta - through_sums)

    def kernel_init(self) -> None:
        if self.need_err_input:
            self._plan("pass_errors", self.ratios, self.err_output, *self.blend_arguments())
