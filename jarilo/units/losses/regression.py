"""The losses for values."""

from typing import Any

import numpy as np

from jarilo import validation
from jarilo.graph import Workflow
from jarilo.units.losses.elementwise import ElementwiseEvaluator
from jarilo.units.losses.evaluator import Values

_DESCENT_STEPS = 10


class EvaluatorMSE(ElementwiseEvaluator):
    """Half the sum of a sample's squared differences from `target`."""

    kind, scales_targets = "mse", True

    def formula(self, y: Values, t: Values) -> Values:
        return np.square(y - t) / 2

    def derivative(self, y: Values, t: Values) -> Values:
        return y - t

    def best_constant(self, targets: Values, weights: Values | None) -> Values:
        return np.average(targets, 0, weights)


class EvaluatorMAE(ElementwiseEvaluator):
    """The sum of a sample's absolute differences from `target`."""

    kind, scales_targets = "mae", "robust"

    def formula(self, y: Values, t: Values) -> Values:
        return np.abs(y - t)

    def derivative(self, y: Values, t: Values) -> Values:
        return np.sign(y - t)

    def best_constant(self, targets: Values, weights: Values | None) -> Values:
        return _median(targets, weights)


class EvaluatorHuber(ElementwiseEvaluator):
    """Half the square of each difference from `target` up to `delta`, and linear beyond that.

    A `delta` is in the units of the RMSE. Without one, it is 1 for the values in `target`.
    """

    kind, scales_targets = "huber", "robust"
    compiled_in = (*ElementwiseEvaluator.compiled_in, "delta")

    def __init__(
        self, workflow: Workflow | None = None, *, delta: float | None = None, **settings: Any
    ) -> None:
        super().__init__(workflow, **settings)
        self.delta = None if delta is None else validation.number("delta", delta, above=0)

    def _terms(self, y: Values, t: Values, unit: Values) -> tuple[Values, Values, Values]:
        delta = 1.0 if self.delta is None else self.delta / unit
        slope = np.clip(y - t, -delta, delta)
        return slope * (y - t - slope / 2), slope, np.square((y - t) * unit)

    def best_constant(self, targets: Values, weights: Values | None) -> Values:
        flat = targets.reshape(len(targets), -1)
        best = _median(flat, weights)
        for _ in range(_DESCENT_STEPS):  # The curvature is at most 1, so a whole slope is safe.
            best = best - np.average(
                self._terms(best, flat, self._units.numpy().ravel())[1], 0, weights
            )
        return best


def _median(targets: Values, weights: Values | None) -> Values:
    order = targets.argsort(0)
    below = np.cumsum(np.ones(order.shape) if weights is None else weights[order], 0)
    middle = (below < below[-1] / 2).sum(0, keepdims=True)
    return np.take_along_axis(targets, np.take_along_axis(order, middle, 0), 0)[0]
