"""EvaluatorBCE: binary cross-entropy, for two classes or for any number of tags."""

from typing import Any

import numpy as np

from jarilo.data.transforms import Labels, Transform
from jarilo.devices import Array
from jarilo.errors import GraphError, JariloValueError
from jarilo.graph import Workflow
from jarilo.ops.activations import ACTIVATIONS
from jarilo.units.losses.elementwise import ElementwiseEvaluator
from jarilo.units.losses.evaluator import Evaluator, Values, checked_smoothing
from jarilo.units.metrics import ClassTally, TagTally, Tally

_sigmoid = ACTIVATIONS["sigmoid"].apply


class EvaluatorBCE(ElementwiseEvaluator):
    """Binary cross-entropy of the sigmoid of each value of `output`, summed over a sample.

    Set either `target`, with a value from 0 to 1 for each output, or int32 `labels`, 0 or 1 for a
    single output. The accuracy is the share of outputs on their target's side of one half.
    `class_weights` has a row for 0 and a row for 1, each with one value or one for each channel.
    """

    kind = "binary_cross_entropy"
    takes, link, metric = "binary", "sigmoid", "accuracy"
    compiled_in = (*ElementwiseEvaluator.compiled_in, "label_smoothing")
    _metric = Evaluator._metric

    def __init__(
        self, workflow: Workflow | None = None, *, label_smoothing: float = 0.0, **settings: Any
    ) -> None:
        super().__init__(workflow, **settings)
        self.label_smoothing = checked_smoothing(label_smoothing)
        self.labels: Array | None = None

    def formula(self, y: Values, t: Values) -> Values:
        return np.maximum(y, 0) - y * t + np.log1p(np.exp(-np.abs(y)))

    def derivative(self, y: Values, t: Values) -> Values:
        return _sigmoid(y) - t

    def _terms(self, y: Values, t: Values, unit: Values) -> tuple[Values, Values, Values]:
        smoothed, is_right = self._smoothed(t), np.where(t > 0.5, y > 0, y <= 0)
        return self.formula(y, smoothed), self.derivative(y, smoothed), ~is_right

    @property
    def targets(self) -> Array | None:
        return self.target if self.labels is None else self.labels

    def check_demands(self) -> None:
        given = [name for name in ("target", "labels") if getattr(self, name) is not None]
        if len(given) != 1:
            raise GraphError("either target or labels must be set or linked, and not both")
        self.undemand("target", "labels")
        self.demand(*given)
        super().check_demands()

    def _check_targets(self) -> None:
        checked_smoothing(self.label_smoothing)
        if self.labels is None:
            super()._check_targets()
            return
        self._check_labels((self._rows,))
        if self._width != 1:
            raise JariloValueError(f"labels serve one output, not {self._width}: set target")

    def best_constant(self, targets: Values, weights: Values | None) -> Values:
        flat, tiny = targets.reshape(len(targets), -1), np.finfo(np.float64).tiny
        yes, weights = self._smoothed(flat), self._weights_of(targets, weights)
        return np.log((weights * yes).sum(0) + tiny) - np.log((weights * (1 - yes)).sum(0) + tiny)

    def predictions(self, outputs: Values, transform: Transform) -> Values:
        if isinstance(transform, Labels):
            return _sigmoid(outputs.reshape(-1, 1) * np.array([-1, 1], outputs.dtype))
        return _sigmoid(outputs)

    def logits(self, outputs: Values) -> Values:
        """Those of two classes, for which a single output stands."""
        return np.pad(outputs.reshape(-1, 1), ((0, 0), (1, 0)))

    def tally(self, transform: Transform) -> Tally:
        if isinstance(transform, Labels):
            tables = self.logits, lambda x: self.predictions(x, transform)
            return ClassTally(*tables, [*transform.classes.tolist(), 1][:2], per_position=False)
        shape = self.output.shape[1:] or (1,)
        return TagTally(shape[-1], per_position=len(shape) > 1)

    def plain_transform(self) -> Transform:
        return super().plain_transform() if self.labels is None else Labels(np.arange(2), -1)

    def _smoothed(self, t: Values) -> Values:
        return t * (1 - self.label_smoothing) + self.label_smoothing / 2
