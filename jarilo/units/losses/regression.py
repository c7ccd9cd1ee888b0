"""The losses for values."""

import numpy as np

from jarilo.units.losses.elementwise import ElementwiseEvaluator
from jarilo.units.losses.evaluator import Values


class EvaluatorMSE(ElementwiseEvaluator):
    """Half the sum of a sample's squared differences from `target`."""

    kind, scales_targets = "mse", True

    def formula(self, y: Values, t: Values) -> Values:
        return np.square(y - t) / 2

    def derivative(self, y: Values, t: Values) -> Values:
        return y - t

    def best_constant(self, targets: Values, weights: Values | None) -> Values:
        return np.average(targets, 0, weights)
