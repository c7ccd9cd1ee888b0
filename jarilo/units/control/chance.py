"""The loss of chance: that of a net which gives the best single answer to every sample."""

from typing import NamedTuple

import numpy as np

from jarilo.units.loaders.full_batch import FullBatchLoader
from jarilo.units.losses import Evaluator

# Targets may be pictures on a disk, so only so many values are read.
_MOST_VALUES, _LEAST_ROWS = 1 << 20, 64


class Chance(NamedTuple):
    loss: float
    deviation: float  # of one sample's loss
    accuracy: float  # 0 for values


def of_training(loader: FullBatchLoader, evaluator: Evaluator) -> Chance | None:
    """None for a loss that does not say what it is, or for targets that are not the loader's."""
    column, train = evaluator.column_in(loader), loader.data.train
    if column is None or "best_constant" not in vars(type(evaluator)):
        return None
    given, shape = train.named_targets.get(column, train.inputs), evaluator.output.shape
    count = min(max(_MOST_VALUES * shape[0] // evaluator.output.size, _LEAST_ROWS), len(given))
    # An even stride could miss classes that take turns.
    rows = np.sort(np.random.default_rng(0).choice(len(given), count, replace=False))
    targets = loader.encoding.targets[column].apply(np.asarray(given[rows]), np.float64)
    targets = targets.reshape(count, *loader.targets[column].shape[1:])
    weights = None if train.weights is None else train.weights[rows]
    constant = evaluator.best_constant(targets, weights)
    outputs = np.broadcast_to(constant.reshape(shape[1:]), (count, *shape[1:]))
    _, totals = evaluator.measure(outputs, targets, weights)
    scores = evaluator.means(totals.sum(0), count)
    losses, counts = totals.T[:2]
    deviation = np.std(losses - scores["loss"] * counts) / (counts.mean() or 1)
    return Chance(scores["loss"], float(deviation), scores.get("accuracy", 0.0))
