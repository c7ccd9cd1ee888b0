"""The metrics of classifiers. Averages are scikit-learn's "macro", with 0 for 0 / 0."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jarilo.data.names import listed
from jarilo.errors import JariloValueError
from jarilo.ops.activations import ACTIVATIONS
from jarilo.units.metrics.tally import Tally, Values

# Of a class's hits, its members, and how often it was predicted: a numerator and a denominator.
_RATIOS: dict[str, Callable[[Values, Values, Values], tuple[Values, Values]]] = {
    "precision": lambda hits, members, predicted: (hits, predicted),
    "recall": lambda hits, members, predicted: (hits, members),
    "f1": lambda hits, members, predicted: (2 * hits, members + predicted),
    "iou": lambda hits, members, predicted: (hits, members + predicted - hits),
}
TOP_K = re.compile(r"top_([1-9]\d*)_accuracy")

_Table = Callable[[Values], Values]


class _ByClass(Tally):
    """A name such as "recall:cat" asks for one class's score in place of the average."""

    def __init__(self, classes: Sequence[Any], per_position: bool, has_auc: bool) -> None:
        super().__init__()
        # An AUC keeps a score for each target, and those of all pixels are too many.
        extra = ("iou",) if per_position else ("auc",) * has_auc
        self.usual = ("balanced_accuracy", "f1", *extra)
        self.cheap = (*self.usual, "precision", "recall")
        self._classes = [str(label) for label in classes]

    def knows(self, name: str) -> bool:
        metric, colon, label = name.partition(":")
        if colon and metric in self.known and label not in self._classes:
            raise JariloValueError(
                f"the metric {name} names none of the classes {listed(self._classes)}"
            )
        return metric in ((*_RATIOS, "auc") if colon else self.known)

    @property
    def _needs_scores(self) -> bool:
        return any(name.partition(":")[0] == "auc" for name in self.names)

    def _metric(self, name: str, kept: Mapping[str, Values]) -> Any:
        metric, _, label = name.partition(":")
        each = self._areas(kept) if metric == "auc" else self._ratios(metric, kept)
        return each[self._classes.index(label)] if label else _mean(each)

    def _ratios(self, metric: str, kept: Mapping[str, Values]) -> Values:
        """For each class, or NaN for one that is left out of the average."""
        raise NotImplementedError

    def _areas(self, kept: Mapping[str, Values]) -> Values:
        raise NotImplementedError


class ClassTally(_ByClass):
    """For labels. An average is over the classes that occur, as labels or as predictions.

    `logits_of` and `probabilities_of` turn outputs into a row for each label, with a column for
    each class. Ranks go by the very probabilities that `predict` returns, and so have their ties.
    """

    known = ("balanced_accuracy", *_RATIOS, "auc", "top_K_accuracy")

    def __init__(
        self,
        logits_of: _Table,
        probabilities_of: _Table,
        classes: Sequence[Any],
        per_position: bool,
    ) -> None:
        super().__init__(classes, per_position, has_auc=len(classes) == 2)
        self._logits_of, self._probabilities_of = logits_of, probabilities_of

    def knows(self, name: str) -> bool:
        return bool(TOP_K.fullmatch(name)) if name.startswith("top_") else super().knows(name)

    def add(self, outputs: Values, targets: Values) -> None:
        labels, count = targets.ravel(), len(self._classes)
        is_labelled = (labels >= 0) & (labels < count)
        labels, predicted = labels[is_labelled], self._logits_of(outputs).argmax(1)[is_labelled]
        counted = labels[labels == predicted], labels, predicted
        self._add_up(counts=np.array([np.bincount(x, minlength=count) for x in counted]))
        needs_places = any(map(TOP_K.fullmatch, self.names))
        if not needs_places and not self._needs_scores:
            return
        scores = self._probabilities_of(outputs)[is_labelled]
        if needs_places:  # Here scikit-learn gives a tie to the later class.
            own = np.take_along_axis(scores, labels[:, np.newaxis], 1)
            ahead = (scores > own) | ((scores == own) & (np.arange(count) > labels[:, np.newaxis]))
            self._add_up(places=np.bincount(ahead.sum(1), minlength=count))
        if self._needs_scores:
            self._keep(labels=labels, scores=scores)

    def _metric(self, name: str, kept: Mapping[str, Values]) -> Any:
        hits, members, _ = kept["counts"]
        if name == "balanced_accuracy":
            return _mean(_ratio(hits, members, math.nan))
        if name == "auc" and len(self._classes) == 2:
            return _area_under_roc(kept["labels"] == 1, kept["scores"][:, 1])
        if top := TOP_K.fullmatch(name):
            return _ratio(kept["places"][: int(top[1])].sum(), members.sum(), math.nan)
        return super()._metric(name, kept)

    def _ratios(self, metric: str, kept: Mapping[str, Values]) -> Values:
        return _ratio(
            *_RATIOS[metric](*kept["counts"]), np.where(kept["counts"].any(0), 0, math.nan)
        )

    def _areas(self, kept: Mapping[str, Values]) -> Values:
        """Each class against the rest."""
        columns = enumerate(kept["scores"].T)
        return np.array([_area_under_roc(kept["labels"] == label, x) for label, x in columns])


class TagTally(_ByClass):
    """For yes-or-no targets. Each channel is a class, whose members are its yeses."""

    known = ("balanced_accuracy", *_RATIOS, "auc")

    def __init__(self, channels: int, *, per_position: bool) -> None:
        super().__init__(range(channels), per_position, has_auc=False)

    def add(self, outputs: Values, targets: Values) -> None:
        scores = outputs.reshape(-1, len(self._classes))
        truths = targets.reshape(scores.shape) > 0.5
        cells = 2 * truths.view(np.uint8) + (scores > 0)
        self._add_up(confusions=np.array([np.count_nonzero(cells == x, 0) for x in range(4)]))
        if self._needs_scores:
            self._keep(truths=truths.view(np.uint8), scores=ACTIVATIONS["sigmoid"].apply(scores))

    def _metric(self, name: str, kept: Mapping[str, Values]) -> Any:
        true_no, false_yes, false_no, true_yes = kept["confusions"]
        if name == "balanced_accuracy":
            sides = (true_no, false_yes), (true_yes, false_no)
            recalls = [_ratio(right, right + wrong, math.nan) for right, wrong in sides]
            return np.nanmean(recalls, 0).mean()
        return super()._metric(name, kept)

    def _ratios(self, metric: str, kept: Mapping[str, Values]) -> Values:
        _, false_yes, false_no, hits = kept["confusions"]
        return _ratio(*_RATIOS[metric](hits, hits + false_no, hits + false_yes), 0)

    def _areas(self, kept: Mapping[str, Values]) -> Values:
        return np.array(list(map(_area_under_roc, kept["truths"].T > 0, kept["scores"].T)))


def _ratio(parts: Values, wholes: Values, undefined: Any) -> Values:
    return np.where(wholes > 0, parts / np.maximum(wholes, 1), undefined)


def _mean(scores: Values) -> float:
    return math.nan if np.isnan(scores).all() else float(np.nanmean(scores))


def _area_under_roc(is_positive: Values, scores: Values) -> float:
    """The share of pairs in which the positive sample scores higher. A tie counts half."""
    negatives, positives = np.sort(scores[~is_positive]), np.sort(scores[is_positive])
    below, up_to = negatives.searchsorted(positives), negatives.searchsorted(positives, "right")
    pairs = len(negatives) * len(positives)
    return float(below.sum() + up_to.sum()) / (2 * pairs) if pairs else math.nan
