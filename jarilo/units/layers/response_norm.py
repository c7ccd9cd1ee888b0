"""Local response normalization, of Krizhevsky, Sutskever and Hinton (2012)."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, Launch, Program, Shape
from jarilo.graph import Workflow
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer
from jarilo.units.layers.normalization import as_rows, channelled_shape

_SETTINGS = ("n", "k", "alpha", "beta")


class LocalResponseNorm(Layer):
    """output = input / (k + alpha * S) ** beta

    S is the sum of the squares of the channels within n // 2 of this one. As in Veles, and unlike
    in PyTorch and ONNX, `alpha` is not divided by `n`.
    """

    compiled_in = (*Layer.compiled_in, *_SETTINGS)

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        n: int = 5,
        k: float = 2.0,
        alpha: float = 1e-4,
        beta: float = 0.75,
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, name=name)
        self.n, self.k, self.alpha, self.beta = n, k, alpha, beta
        self.ratios = Array()  # output / (k + alpha * S), for the gradient unit
        self._check_settings()

    def output_shape(self) -> Shape:
        return channelled_shape(self.input)

    def prepare(self) -> None:
        self._check_settings()
        super().prepare()
        self.ratios.allocate(self.output.shape, self.output.dtype)

    def numpy_run(self) -> None:
        base = _base(self)
        as_rows(self.output)[:] = as_rows(self.input) * base**-self.beta
        as_rows(self.ratios)[:] = as_rows(self.output) / base

    def kernel_init(self) -> None:
        self.launches = [_plan(self, "damp_responses", self.output, self.ratios)]

    def _check_settings(self) -> None:
        self.n, self.k = validation.integer("n", self.n), validation.number("k", self.k, above=0)
        self.alpha = validation.number("alpha", self.alpha, least=0)
        self.beta = validation.number("beta", self.beta, least=0)


class GDLocalResponseNorm(GradientUnit, of=LocalResponseNorm):
    from_forward = (*GradientUnit.from_forward, "ratios", *_SETTINGS)
    compiled_in = (*GradientUnit.compiled_in, *_SETTINGS)
    ratios: Array
    n: int
    k: float
    alpha: float
    beta: float

    def declare(self) -> None:
        self.demand("input", "err_output", "ratios", *_SETTINGS)

    def prepare(self) -> None:
        self.check_err_output(self.require_array("input").shape)
        self.allocate_err_input()

    def numpy_run(self) -> None:
        if self.need_err_input:
            error = as_rows(self.err_output)
            shared = _window_sums(self, error * as_rows(self.ratios))
            through_sums = 2 * self.alpha * self.beta * as_rows(self.input) * shared
            self.blend_err_input(error * _base(self) ** -self.beta - through_sums)

    def kernel_init(self) -> None:
        if self.need_err_input:
            result = self.err_input, self.err_input_alpha, self.err_input_beta
            self.launches = [_plan(self, "pass_errors", self.ratios, self.err_output, *result)]


_Either = LocalResponseNorm | GDLocalResponseNorm


def _reach(unit: _Either) -> int:
    return min(unit.n // 2, unit.input.shape[-1] - 1)


def _window_sums(unit: _Either, rows: NDArray[Any]) -> NDArray[Any]:
    reach = _reach(unit)
    padded = np.pad(rows, ((0, 0), (reach, reach)))
    return sliding_window_view(padded, rows.shape[1], axis=1).sum(1)


def _base(unit: _Either) -> NDArray[Any]:
    return unit.k + unit.alpha * _window_sums(unit, np.square(as_rows(unit.input)))


def _plan(unit: _Either, kernel: str, *operands: Any) -> Launch:
    source, channels = unit.input, unit.input.shape[-1]
    program = Program(unit.kernel_device, "response_norm", dtype=source.dtype)
    settings = unit.k, unit.alpha, unit.beta, source.size // channels, channels, _reach(unit)
    return program.plan(
        kernel, source, *operands, *settings, groups=program.groups_for(source.size)
    )
