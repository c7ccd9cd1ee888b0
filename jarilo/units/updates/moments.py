"""MomentUpdate: the base of the optimizers that keep Adam's two running means."""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from jarilo.devices import Array
from jarilo.graph import Workflow
from jarilo.units.updates.base import Update, flush
from jarilo.units.updates.lengths import Values
from jarilo.units.updates.settings import Columns, Numbers, Setting, number

# A smaller epsilon would let (m / epsilon)^2 overflow float32.
_BETA = Setting(number(least=0, below=1), saved=True)
_EPSILON = Setting(number(least=1e-18), saved=True)


class MomentUpdate(Update):
    """`means` and `variances` follow the gradient and its square, without bias correction."""

    _slots = ("means", "variances")
    _settings: ClassVar[Mapping[str, Setting]] = {
        **Update._settings,
        "beta1": _BETA,
        "beta2": _BETA,
        "epsilon": _EPSILON,
    }

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        learning_rate: Numbers,
        weights_decay: Numbers,
        beta1: float,
        beta2: float,
        epsilon: float,
        name: str | None,
    ) -> None:
        super().__init__(
            workflow, learning_rate=learning_rate, weights_decay=weights_decay, name=name
        )
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.means: list[Array] = []
        self.variances: list[Array] = []

    def _derive(self, values: Columns) -> Columns:
        derived = dict(values)
        for order in "12":
            beta = values[f"beta{order}"]
            derived[f"gain{order}"] = 1 - beta
            derived[f"log_beta{order}"] = math.log(max(beta, 1e-300))
        return derived

    def _largest_to_square(self) -> float:
        return 10.0 ** math.floor(math.log10(np.finfo(self._dtype).max) / 2)

    def _advance_moments(
        self, tensor: int, own: SimpleNamespace, g: Values, least_mean: float | None = None
    ) -> tuple[Values, Values]:
        """Take in `g`. Returns the corrected mean, and the denominator of Adam's step."""
        m, v = self.means[tensor].mem, self.variances[tensor].mem
        # All in place: a new array costs more than the arithmetic on it.
        share = np.asarray(own.gain1 * g)
        m *= own.beta1
        m += share
        np.multiply(own.gain2, g, out=share)
        share *= g
        v *= own.beta2
        v += share
        flush(m, least_mean)
        flush(v)
        step = self._dtype.type(self.step_count)
        # expm1 keeps the digits that 1 - beta**step would lose.
        correction1, correction2 = -np.expm1(step * own.log_beta1), -np.expm1(step * own.log_beta2)
        denominator = np.sqrt(v, out=share)
        denominator /= np.sqrt(correction2)
        denominator += own.epsilon
        return m / correction1, denominator
