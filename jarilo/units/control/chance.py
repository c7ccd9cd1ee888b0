"""The loss of chance: that of a net which gives the best single answer to every sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jarilo.units.loaders.full_batch import FullBatchLoader
from jarilo.units.losses import Evaluator
from jarilo.units.losses.evaluator import Values
from jarilo.units.losses.vocabulary import EvaluatorTokens

# Targets may be pictures on a disk, and are held several times in float64, so few values are read.
_MOST_VALUES, _LEAST_ROWS = 1 << 18, 64


class Chance(NamedTuple):
    loss: float
    deviation: float  # of one sample's loss
    accuracy: float  # 0 for values


def of_training(loader: FullBatchLoader, evaluators: Sequence[Evaluator]) -> Chance | None:
    """None if a loss does not say what it is, or has targets that are not the loader's."""
    each = [(unit.weight, _of_one(loader, unit)) for unit in evaluators]
    parts = [(weight * x.loss, weight * x.deviation, x.accuracy) for weight, x in each if x]
    if len(parts) < len(each):
        return None
    losses, deviations, accuracies = zip(*parts, strict=True)
    return Chance(sum(losses), sum(deviations), accuracies[0] if len(each) == 1 else 0.0)


def _of_one(loader: FullBatchLoader, evaluator: Evaluator) -> Chance | None:
    column, train = evaluator.column_in(loader), loader.data.train
    if column is None or not {"best_constant", "unigram_totals"} & vars(type(evaluator)).keys():
        return None
    given = train.named_targets.get(column, train.inputs)
    largest = evaluator.output if evaluator.shows_outputs else loader.targets[column]
    count = min(max(_MOST_VALUES * largest.shape[0] // largest.size, _LEAST_ROWS), len(given))
    # An even stride could miss classes that take turns.
    rows = np.sort(np.random.default_rng(0).choice(len(given), count, replace=False))
    targets = loader.encoding.targets[column].apply(np.asarray(given[rows]), np.float64)
    targets = targets.reshape(count, *loader.targets[column].shape[1:])
    weights = None if train.weights is None else train.weights[rows]
    if not evaluator.count_of(targets, weights).any():
        return None
    totals = _totals(evaluator, targets, weights)
    scores = evaluator.means(totals.sum(0), count)
    losses, counts = totals.T[:2]
    deviation = np.std(losses - scores["loss"] * counts) / (counts.mean() or 1)
    return Chance(scores["loss"], float(deviation), scores.get("accuracy", 0.0))


def _totals(evaluator: Evaluator, targets: Values, weights: Values | None) -> Values:
    """Those of each sample."""
    if isinstance(evaluator, EvaluatorTokens):
        return evaluator.unigram_totals(targets, weights)
    constant, shape = evaluator.best_constant(targets, weights), evaluator.output.shape
    # Samples with the same label have the same figures.
    are_labels = targets.ndim == 1
    targets, places = np.unique(targets, return_inverse=True) if are_labels else (targets, ...)
    outputs = np.broadcast_to(constant.reshape(shape[1:]), (len(targets), *shape[1:]))
    totals = evaluator.measure(outputs, targets, None)[1][places]
    if weights is not None:
        totals[:, :2] *= weights[:, np.newaxis]
    return totals
