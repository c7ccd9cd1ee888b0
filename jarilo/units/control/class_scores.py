"""ClassScores: figures that show a missed rare class, which accuracy hides."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.cluster import Group
from jarilo.units.loaders.full_batch import FullBatchLoader
from jarilo.units.losses.evaluator import CrossEntropy, Evaluator

NAMES = ("balanced_accuracy", "f1", "auc")


class ClassScores:
    """Reads each minibatch's outputs on the host, so it is shown only the passes that judge.

    The figures are scikit-learn's, with the macro average for F1. Several yes-or-no targets are
    scored each by itself, and averaged.
    """

    def __init__(self, loader: FullBatchLoader, evaluator: Evaluator, group: Group | None) -> None:
        self._loader, self._evaluator, self._group = loader, evaluator, group
        self.reset()

    def reset(self) -> None:
        self._rows = [np.empty((0, 3))]  # a sample's label, its guess, and its score for class 1
        self._counts: NDArray[np.int64] | int = 0  # of each yes-or-no target's confusion matrix

    def add_minibatch(self) -> None:
        if (truths := self._truths()) is None:
            return
        evaluator, size = self._evaluator, self._loader.minibatch_size
        outputs = evaluator.output.numpy().reshape(-1, self._width)[:size].astype(np.float64)
        given = evaluator.require_array(truths).numpy()
        if truths == "target":
            cells = 2 * (given.reshape(-1, self._width)[:size] > 0.5) + (outputs > 0)
            self._counts += (cells[..., np.newaxis] == np.arange(4)).sum(0)
            return
        logits = np.pad(outputs, ((0, 0), (1, 0))) if self._width == 1 else outputs
        # Unlike a probability, the margin does not round to a tie where the net is sure.
        margins = logits[:, 1] - logits[:, 0] if self._width <= 2 else np.zeros(size)
        rows = np.column_stack([given[:size], logits.argmax(1), margins])
        self._rows.append(rows[(rows[:, 0] >= 0) & (rows[:, 0] < logits.shape[1])])

    def conclude(self) -> dict[str, float]:
        """The figures of the pass, which all ranks must ask for together."""
        rows, counts, group = np.concatenate(self._rows), np.array(self._counts), self._group
        self.reset()
        if (truths := self._truths()) is None:
            return {}
        if truths == "target":
            if group is not None:
                group.allreduce(counts).wait()
            return _of_targets(counts.reshape(-1, 2, 2))
        if group is not None:
            rows = np.concatenate(group.share(rows))
        return _of_labels(rows, max(self._width, 2)) if len(rows) else {}

    @property
    def _width(self) -> int:
        return self._evaluator.output.size // self._evaluator.output.shape[0]

    def _truths(self) -> str | None:
        """The evaluator's attribute that holds them, if it judges a classifier."""
        evaluator, loader = self._evaluator, self._loader
        has_rows = evaluator.output.shape[0] == loader.max_minibatch_size
        if not isinstance(evaluator, CrossEntropy) or not has_rows:
            return None
        if getattr(evaluator, "labels", None) is not None:
            return "labels"
        are_tags = loader.data.train.targets is not None and len(evaluator.output.shape) == 2
        return "target" if are_tags else None


def _of_labels(rows: NDArray[Any], classes: int) -> dict[str, float]:
    labels, guesses = rows[:, :2].astype(np.int64).T
    hits, members, guessed = (
        np.bincount(x, minlength=classes) for x in (labels[labels == guesses], labels, guesses)
    )
    scores = {
        "balanced_accuracy": _mean_ratio(hits, members),
        "f1": _mean_ratio(2 * hits, members + guessed),
    }
    if classes == 2 and members.all():
        scores["auc"] = _area_under_roc(rows[labels == 0, 2], rows[labels == 1, 2])
    return scores


def _of_targets(confusions: NDArray[Any]) -> dict[str, float]:
    """`confusions` counts samples by target, truth and guess."""
    hits, members, guessed = confusions.diagonal(0, 1, 2), confusions.sum(2), confusions.sum(1)
    return {
        "balanced_accuracy": float(np.mean(list(map(_mean_ratio, hits, members)))),
        "f1": float(np.mean(2 * hits[:, 1] / np.maximum((members + guessed)[:, 1], 1))),
    }


def _mean_ratio(parts: NDArray[Any], wholes: NDArray[Any]) -> float:
    return float(np.mean(parts[wholes > 0] / wholes[wholes > 0]))


def _area_under_roc(negatives: NDArray[Any], positives: NDArray[Any]) -> float:
    """The share of pairs in which the positive sample scores higher. A tie counts half."""
    ordered = np.sort(negatives)
    below, up_to = ordered.searchsorted(positives), ordered.searchsorted(positives, "right")
    return float((below.sum() + up_to.sum()) / (2 * len(negatives) * len(positives)))
