"""Choosing the samples that are held out of training."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation as checked
from jarilo.data.lazy import Samples, in_blocks
from jarilo.errors import JariloValueError
from jarilo.random import MAX_SEED, Purpose, Stream

_FEW_ROWS, _FEW_FRACTIONS = 100, 8

logger = logging.getLogger("jarilo")


def hashes(samples: Samples) -> NDArray[np.int64]:
    """A number for each sample, which its exact copies share."""
    found = np.empty(len(samples), np.int64)
    for rows, block in in_blocks(samples):
        flat = np.ascontiguousarray(block + 0).reshape(len(block), -1)  # -0.0 + 0 is 0.0.
        found[rows] = list(map(hash, flat.view(f"V{flat[0].nbytes}").ravel().tolist()))
    return found


def find_copies(samples: Samples, *more: Samples) -> NDArray[Any] | None:
    """For each sample, the first one that equals it. None if none is a copy of another."""
    columns = samples, *more
    keys = hashes(np.column_stack([*map(hashes, columns)])) if more else hashes(samples)
    _, firsts, groups, sizes = np.unique(keys, True, True, True)
    if sizes.max() == 1:
        return None
    is_small_table = len(firsts) <= _FEW_ROWS and all(x.ndim <= 2 for x in columns)
    if is_small_table and _recur_by_chance(np.column_stack([x[firsts] for x in columns]), sizes):
        return None
    return firsts[groups]


def _recur_by_chance(rows: NDArray[Any], sizes: NDArray[Any]) -> bool:
    """A few categories make the same rows again and again, and a model must see each of them."""
    twins = float(sizes.sum())  # that a row would have, if the columns were independent
    for column in rows.reshape(len(rows), -1).T:
        values, places = np.unique(column, return_inverse=True)
        twins *= np.square(np.bincount(places, sizes) / sizes.sum()).sum()
        if twins < 2 or np.count_nonzero(values % 1) > _FEW_FRACTIONS:
            return False
    return True


def hold_out(
    count: int,
    labels: NDArray[Any] | None,
    *,
    validation: float,
    test: float,
    seed: int,
    copies: NDArray[Any] | None = None,
) -> dict[str, NDArray[Any]]:
    """The rows of each split that gets any, in rising order.

    Each of the `labels` has its share of every split, and keeps a sample for training.
    `copies`, from `find_copies`, go where their first goes.
    """
    shares = {"test": test, "validation": validation}
    total = sum(checked.number(name, share, least=0, below=1) for name, share in shares.items())
    if total >= 1:
        raise JariloValueError(f"validation {validation} and test {test} leave nothing to train on")
    seed = checked.integer("seed", seed, least=0, most=MAX_SEED)
    firsts = np.arange(count) if copies is None else copies
    sizes = np.bincount(firsts, minlength=count)
    left = np.flatnonzero(sizes)
    left = left[Stream(seed, Purpose.SPLIT).permutation(len(left))] if total else left
    labels = np.zeros(count, int) if labels is None else labels
    classes, splits = np.searchsorted(kinds := np.unique(labels), labels.ravel()), {}
    classes = classes.astype(np.min_scalar_type(len(kinds)))  # Short integers sort faster.
    for name, share in shares.items():
        if not share:
            continue
        # A sample with so many copies that they would swamp the split is the last to be taken.
        is_large = sizes > np.maximum(share * np.bincount(classes)[classes] / 2, 1)
        left = left[np.argsort((sizes * is_large)[left], kind="stable")]
        order = _in_proportion(classes[left], sizes[left])
        middles = np.cumsum(sizes[left[order]]) - sizes[left[order]] / 2
        chosen = order[: max(np.count_nonzero(middles < round(count * share)), 1)]
        if not len(chosen) and copies is not None:
            logger.warning("Too few samples differ, so the held-out ones include training's copies")
            return hold_out(count, labels, validation=validation, test=test, seed=seed)
        if not len(chosen):
            raise JariloValueError(
                f"{count} samples are too few to spare a {name} set: add some, or set {name} to 0"
            )
        splits[name], left = left[chosen], np.delete(left, chosen)
    splits = {"train": left, **splits}
    return {name: np.flatnonzero(np.isin(firsts, x, kind="table")) for name, x in splits.items()}


def _in_proportion(classes: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
    """All places but the last of each class, so ordered that every beginning is a fair sample."""
    totals, by_class = np.bincount(classes, sizes), np.argsort(classes, kind="stable")
    ends = np.empty(len(classes))
    ends[by_class] = np.cumsum(sizes[by_class])
    ends -= (np.cumsum(totals) - totals)[classes]
    order = np.argsort((ends - sizes / 2) / totals[classes], kind="stable")
    return order[(ends < totals[classes])[order]]
