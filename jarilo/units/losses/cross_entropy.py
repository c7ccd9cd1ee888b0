"""EvaluatorSoftmax: cross-entropy over an axis of classes."""

import math
from typing import Any

import numpy as np

from jarilo import validation
from jarilo.data.transforms import Labels, Transform
from jarilo.devices import Array
from jarilo.graph import Workflow
from jarilo.units.losses.evaluator import (
    Evaluator,
    Values,
    checked_label,
    checked_smoothing,
    log_softmax,
)
from jarilo.units.metrics import ClassTally, Tally

_MANY_CLASSES = 64  # From here on, they are work enough for a group.
_POSITIONS = 1024  # for a group, otherwise


class EvaluatorSoftmax(Evaluator):
    """Cross-entropy of the softmax of `output`, which holds logits, against int32 `labels`.

    With one label for each row, all of its outputs are the classes. Otherwise `class_axis` has
    them, and the other axes are those of the labels: pixels or tokens, over which the mean goes.
    `label_smoothing` is the share of a target that is spread evenly.

    A label that is none of the classes, such as -1, has no loss or gradient. A row's only label
    then counts as a miss, unless there is an `ignore_label`, which the loader serves as -1.
    """

    kind = "cross_entropy"
    takes, link, metric = "labels", "softmax", "accuracy"
    compiled_in = (*Evaluator.compiled_in, "label_smoothing", "class_axis", "ignore_label")
    labels: Array

    def __init__(
        self,
        workflow: Workflow | None = None,
        *,
        label_smoothing: float = 0.0,
        class_axis: int = -1,
        ignore_label: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(workflow, **settings)
        self.label_smoothing = checked_smoothing(label_smoothing)
        self.class_axis = validation.integer("class_axis", class_axis, least=-31)
        self.ignore_label = None if ignore_label is None else checked_label(ignore_label)
        self.demand("labels")

    @property
    def targets(self) -> Array | None:
        return self.labels

    def _prepare_targets(self) -> tuple[int, int]:
        checked_smoothing(self.label_smoothing)
        shape = self.output.shape
        axis = self.class_axis + len(shape) * (self.class_axis < 0)
        each_position = [shape[:axis] + shape[axis + 1 :]] if 0 < axis < len(shape) else []
        self._check_labels(shape[:1], *each_position)
        self.labels_each = self.labels.size // self._rows
        self._classes = self._width // self.labels_each
        self._stride = 1 if self.labels_each == 1 else math.prod(shape[axis + 1 :])
        self._check_reals("class_weights", self._classes)
        are_many = self._classes >= _MANY_CLASSES and self._stride == 1
        return self.labels_each, 1 if self.labels_each == 1 or are_many else _POSITIONS

    def logits(self, outputs: Values) -> Values:
        """With a row for each label, and a column for each class."""
        by_class = outputs.reshape(-1, self._classes, self._stride)
        return by_class.transpose(0, 2, 1).reshape(-1, self._classes)

    def measure(
        self, outputs: Values, targets: Values, weights: Values | None
    ) -> tuple[Values, Values]:
        logits, smoothing = self.logits(outputs), self.label_smoothing
        targets = np.where(targets < self._classes, targets, -1)
        labels, weights = targets.reshape(-1, 1), self._weights_of(targets, weights).reshape(-1, 1)
        weights, logs = weights.astype(logits.dtype), log_softmax(logits)
        wanted = (np.arange(self._classes) == labels) * (1 - smoothing) + smoothing / self._classes
        wanted = wanted.astype(logits.dtype)
        gradient = np.where(weights > 0, np.exp(logs) - wanted, 0) * weights
        losses = -(wanted * np.where(wanted * weights > 0, logs, 0) * weights).sum(1)
        counted = (labels[:, 0] >= 0) | self._counts_unlabelled
        missed = counted & ((logits.argmax(1) != labels[:, 0]) | np.isnan(logits).any(1))
        totals = np.column_stack([losses, weights, missed, counted])
        return self._as_outputs(gradient), totals.reshape(len(outputs), -1, 4).sum(1)

    def kernel_init(self) -> None:
        kernel = "across_classes" if self._span == 1 else "across_positions"
        sizes = self.labels_each, self._classes, self._stride
        operands = self.labels, self.label_smoothing, *sizes, self.class_weights
        self._plan("cross_entropy", kernel, *operands)

    def count_of(self, targets: Values, weights: Values | None) -> Values:
        return self._weights_of(targets, weights).sum(1)

    def best_constant(self, targets: Values, weights: Values | None) -> Values:
        labels, weights = np.maximum(targets, 0).ravel(), self._weights_of(targets, weights).ravel()
        shares = np.bincount(labels, weights, self._classes) / (weights.sum() or 1)
        shares = shares * (1 - self.label_smoothing) + self.label_smoothing / self._classes
        logs = np.log(np.maximum(shares, np.finfo(np.float64).tiny))
        return self._as_outputs(np.tile(logs, (self.labels_each, 1)))

    def predictions(self, outputs: Values, transform: Transform) -> Values:
        assert isinstance(transform, Labels)
        if math.prod(outputs.shape[1:]) == len(transform.classes):
            return np.exp(log_softmax(outputs.reshape(len(outputs), len(transform.classes))))
        return np.exp(log_softmax(outputs, self.class_axis))

    def tally(self, transform: Transform) -> Tally:
        classes = transform.classes.tolist() if isinstance(transform, Labels) else []
        classes.extend(range(len(classes), self._classes))  # A hand-wired net may have more.
        tables = self.logits, lambda x: self.logits(self.predictions(x, self.plain_transform()))
        return ClassTally(*tables, classes[: self._classes], self.labels_each > 1)

    def plain_transform(self) -> Transform:
        return Labels(np.arange(self._classes), -1)

    def _weights_of(self, targets: Values, weights: Values | None) -> Values:
        """For each sample, those of its labels."""
        labels = targets.reshape(len(targets), -1)
        each = 1.0 if self.class_weights is None else self.class_weights.numpy()[labels.clip(0)]
        return (labels >= 0) * each * (1.0 if weights is None else weights.reshape(-1, 1))

    def _as_outputs(self, logits: Values) -> Values:
        by_class = logits.reshape(-1, self._stride, self._classes).transpose(0, 2, 1)
        return by_class.reshape(-1, *self.output.shape[1:])
