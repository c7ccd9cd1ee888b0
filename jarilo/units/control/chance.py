"""The loss of chance: that of a net which gives the best single answer to every sample."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo.units.loaders.full_batch import FullBatchLoader
from jarilo.units.losses.evaluator import (
    CrossEntropy,
    Evaluator,
    EvaluatorBCE,
    EvaluatorMSE,
    EvaluatorSoftmax,
)

# Targets may be pictures on a disk, so only so many values are read.
_MOST_VALUES, _LEAST_ROWS = 1 << 20, 64


class Chance(NamedTuple):
    loss: float
    deviation: float  # of one sample's loss
    accuracy: float  # 0 for the squared error

    @classmethod
    def of(cls, losses: NDArray[Any], accuracy: float = 0.0) -> "Chance":
        return cls(float(np.mean(losses)), float(np.std(losses)), float(accuracy))


def of_training(loader: FullBatchLoader, evaluator: Evaluator) -> Chance | None:
    """None for a loss of the user's own, or for targets that are not the loader's."""
    if type(evaluator) not in (EvaluatorSoftmax, EvaluatorBCE, EvaluatorMSE):
        return None
    has_labels = getattr(evaluator, "labels", None) is loader.minibatch_labels
    if isinstance(evaluator, CrossEntropy) and has_labels:
        return _of_labels(loader, evaluator)
    if getattr(evaluator, "target", None) is not loader.minibatch_targets:
        return None
    targets = _some_targets(loader)
    if not isinstance(evaluator, CrossEntropy):
        return Chance.of(np.square(targets - targets.mean(0)).sum(1) / 2)
    yes = targets * (1 - evaluator.label_smoothing) + evaluator.label_smoothing / 2
    losses = yes @ _surprise(yes.mean(0)) + (1 - yes) @ _surprise(1 - yes.mean(0))
    shares = (targets > 0.5).mean(0)
    return Chance.of(losses, np.maximum(shares, 1 - shares).mean())


def _of_labels(loader: FullBatchLoader, evaluator: CrossEntropy) -> Chance:
    labels = (
        next(iter(loader.encoding.targets.values()))
        .apply(loader.data.train.effective_targets, np.int32)
        .ravel()
    )
    classes = max(evaluator.output.size // evaluator.output.shape[0], 2)
    shares = np.bincount(labels, minlength=classes) / len(labels)
    smoothing = evaluator.label_smoothing
    surprise = _surprise(shares * (1 - smoothing) + smoothing / len(shares))
    losses = (1 - smoothing) * surprise[labels] + smoothing * surprise.mean()
    return Chance.of(losses, shares.max())


def _some_targets(loader: FullBatchLoader) -> NDArray[Any]:
    targets, normalizer = loader.data.train.effective_targets, loader.encoding.target_normalizer
    assert normalizer is not None
    count = min(max(_MOST_VALUES * len(targets) // targets.size, _LEAST_ROWS), len(targets))
    rows = np.arange(count) * len(targets) // count
    return normalizer.apply(np.asarray(targets[rows]), np.float64).reshape(count, -1)


def _surprise(probabilities: NDArray[Any]) -> NDArray[Any]:
    return -np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))
