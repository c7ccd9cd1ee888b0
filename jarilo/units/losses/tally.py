"""The metrics that the host works out from a pass's outputs. They are scikit-learn's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.cluster import Group

Values = NDArray[Any]


class Tally:
    """Is shown each minibatch, and keeps sums, and the few columns that a metric needs whole."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self._columns: dict[str, list[Values]] = {}

    def add(self, outputs: Values, targets: Values) -> None:
        raise NotImplementedError

    def results(self, group: Group | None = None) -> dict[str, float]:
        """All ranks ask together. A metric that these samples leave undefined is NaN."""
        own = self._sums, {name: np.concatenate(x) for name, x in self._columns.items()}
        sums, columns = zip(*([own] if group is None else group.share(own)), strict=True)
        kept = {name: sum(part[name] for part in sums) for name in sums[0]}
        kept |= {name: np.concatenate([part[name] for part in columns]) for name in columns[0]}
        return self._metrics(**kept)

    def _metrics(self, **kept: Any) -> dict[str, float]:
        raise NotImplementedError

    def _add_up(self, **sums: Values) -> None:
        self._sums |= {name: self._sums.get(name, 0) + x for name, x in sums.items()}

    def _keep(self, **columns: Values) -> None:
        for name, column in columns.items():
            self._columns.setdefault(name, []).append(column)


class ClassTally(Tally):
    """For labels. An average is over the classes that occur, as labels or as predictions."""

    def __init__(self, logits_of: Callable[[Values], Values]) -> None:
        super().__init__()
        self._logits_of = logits_of

    def add(self, outputs: Values, targets: Values) -> None:
        logits, labels = self._logits_of(outputs), targets.ravel()
        classes = logits.shape[1]
        is_labelled = (labels >= 0) & (labels < classes)
        logits, labels = logits[is_labelled], labels[is_labelled]
        guesses = logits.argmax(1)
        counted = labels[labels == guesses], labels, guesses
        self._add_up(counts=np.array([np.bincount(x, minlength=classes) for x in counted]))
        if classes == 2:
            # Unlike a probability, the margin does not round to a tie where the net is sure.
            self._keep(labels=labels, margins=logits[:, 1].astype(np.float64) - logits[:, 0])

    def _metrics(self, **kept: Any) -> dict[str, float]:
        hits, members, guessed = kept["counts"]
        scores = {
            "balanced_accuracy": _mean_ratio(hits, members),
            "f1": _mean_ratio(2 * hits, members + guessed),
        }
        if "margins" in kept:
            scores["auc"] = _area_under_roc(kept["labels"] == 1, kept["margins"])
        return scores


class TagTally(Tally):
    """For yes-or-no targets. Each channel is scored by itself, and the scores are averaged."""

    def add(self, outputs: Values, targets: Values) -> None:
        cells = 2 * (targets.reshape(outputs.shape) > 0.5) + (outputs > 0)
        cells = cells.reshape(-1, outputs.shape[-1] if outputs.ndim > 1 else 1)
        self._add_up(confusions=np.transpose([(cells == cell).sum(0) for cell in range(4)]))

    def _metrics(self, **kept: Any) -> dict[str, float]:
        confusions = kept["confusions"].reshape(-1, 2, 2)  # by channel, truth and prediction
        hits, members, guessed = confusions.diagonal(0, 1, 2), confusions.sum(2), confusions.sum(1)
        return {
            "balanced_accuracy": float(np.mean(list(map(_mean_ratio, hits, members)))),
            "f1": float(np.mean(2 * hits[:, 1] / np.maximum((members + guessed)[:, 1], 1))),
        }


def _mean_ratio(parts: Values, wholes: Values) -> float:
    return float(np.mean(parts[wholes > 0] / wholes[wholes > 0])) if wholes.any() else math.nan


def _area_under_roc(is_positive: Values, scores: Values) -> float:
    """The share of pairs in which the positive sample scores higher. A tie counts half."""
    negatives, positives = np.sort(scores[~is_positive]), scores[is_positive]
    below, up_to = negatives.searchsorted(positives), negatives.searchsorted(positives, "right")
    pairs = len(negatives) * len(positives)
    return float(below.sum() + up_to.sum()) / (2 * pairs) if pairs else math.nan
