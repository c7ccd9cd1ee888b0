"""Choosing the samples that are held out of training."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation as checked
from jarilo.errors import JariloValueError
from jarilo.random import MAX_SEED, Purpose, Stream


def hold_out(
    count: int, labels: NDArray[Any] | None, *, validation: float, test: float, seed: int
) -> dict[str, NDArray[Any]]:
    """The rows of each split that gets any, in rising order.

    Each of the `labels` has its share of every split, and keeps a sample for training.
    """
    shares = {"test": test, "validation": validation}
    total = sum(checked.number(name, share, least=0, below=1) for name, share in shares.items())
    if total >= 1:
        raise JariloValueError(f"validation {validation} and test {test} leave nothing to train on")
    seed = checked.integer("seed", seed, least=0, most=MAX_SEED)
    left = Stream(seed, Purpose.SPLIT).permutation(count) if total else np.arange(count)
    classes = np.zeros(count, int) if labels is None else np.unique(labels, return_inverse=True)[1]
    splits = {}
    for name, share in shares.items():
        if not share:
            continue
        chosen = _in_proportion(classes.ravel()[left])[: max(round(count * share), 1)]
        if not len(chosen):
            raise JariloValueError(
                f"{count} samples are too few to spare a {name} set: add some, or set {name} to 0"
            )
        splits[name], left = np.sort(left[chosen]), np.delete(left, chosen)
    return {"train": np.sort(left), **splits}


def _in_proportion(classes: NDArray[Any]) -> NDArray[Any]:
    """All places but the last of each class, so ordered that every beginning is a fair sample."""
    sizes = np.bincount(classes)
    turns = np.empty(len(classes))
    turns[np.argsort(classes, kind="stable")] = np.arange(len(classes))
    turns -= (np.cumsum(sizes) - sizes)[classes]
    order = np.argsort((turns + 0.5) / sizes[classes], kind="stable")
    return order[(turns < sizes[classes] - 1)[order]]
