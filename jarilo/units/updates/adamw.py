"""AdamW (Loshchilov and Hutter, arXiv 1711.05101), and the base of all that keep its moments."""

import math
from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from jarilo import validation
from jarilo.units.updates.base import Update, flush
from jarilo.units.updates.lengths import Values
from jarilo.units.updates.settings import Columns, Setting, decay_factor
from jarilo.units.updates.state import Slot


class MomentUpdate(Update):
    """`means` and `variances` follow the gradient and its square, without bias correction.

    `epsilon` is added outside the root.
    """

    hyperparameters: ClassVar[Mapping[str, Setting]] = {
        **Update.hyperparameters,
        "beta1": Setting(0.9, decay_factor, saved=True),
        "beta2": Setting(0.999, decay_factor, saved=True),
        # A smaller one would let (m / epsilon)^2 overflow float32.
        "epsilon": Setting(1e-8, partial(validation.number, least=1e-18), saved=True),
    }
    slots: ClassVar[Mapping[str, Slot]] = {"means": Slot(), "variances": Slot()}
    squares_gradients = True

    def _derive(self, values: Columns) -> Columns:
        derived = dict(values)
        for order in "12":
            beta = values[f"beta{order}"]
            derived[f"gain{order}"] = 1 - beta
            derived[f"log_beta{order}"] = math.log(max(beta, 1e-300))
        return derived

    def _advance_moments(
        self, own: SimpleNamespace, g: Values, least_mean: float | None = None
    ) -> tuple[Values, Values]:
        """Take in `g`. Returns the corrected mean, and the denominator of Adam's step."""
        m, v = own.means, own.variances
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

    def _adamw_step(self, own: SimpleNamespace, w: Values, g: Values) -> None:
        mean, denominator = self._advance_moments(own, g)
        w *= 1 - own.learning_rate * own.weights_decay
        w -= own.learning_rate * (mean / denominator)


class AdamWUpdate(MomentUpdate):
    """Adam, with weights that shrink by `learning_rate * weights_decay`, as PyTorch has it."""

    kind = source = "adamw"

    def numpy_update(self, tensor: int, own: SimpleNamespace, w: Values, g: Values) -> None:
        self._adamw_step(own, w, g)

    def kernel_init(self) -> None:
        super().kernel_init()
        self.launches += self._over_chunks("adamw_apply", self._rate_scale)
