"""Folders of images, with a folder for each class."""

import logging
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from jarilo import validation as checked
from jarilo.data.dataset import Dataset, Split
from jarilo.data.depth import NOMINAL, Levels, checked_range
from jarilo.data.files import as_path
from jarilo.data.folders import Labelled, find_pictures, find_splits
from jarilo.data.holdout import hashes
from jarilo.data.lazy import memory_budget
from jarilo.data.names import in_order, listed
from jarilo.data.pictures import Picture, as_pixels, measure_levels
from jarilo.storage import PathLike

LONGEST_SIDE = 64  # unless a size is given

logger = logging.getLogger("jarilo")


def read_images(
    folder: PathLike,
    *,
    size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    crop: bool = False,
    value_range: tuple[float, float] | None = None,
    validation: float = 0.0,
    test: float = 0.0,
    seed: int = 0,
) -> Dataset:
    """The images in a folder of class folders, as bytes, stretched to `size`: (height, width).

    By default that is the commonest size, made at most 64 pixels long, and there are 3 `channels`
    unless all images are grey. With `crop`, an image keeps its proportions and loses two edges.
    `value_range` is black and white in images of over 8 bits, and by default the set shows it.
    Folders with names such as train, val and test, each with class folders, are those splits.
    A set that is too large for memory stays on the disk.
    """
    folder, crop = as_path(folder), checked.switch("crop", crop)
    wanted = None if size is None else checked.integers("size", size, 2)
    if channels is not None:
        checked.choice("channels", checked.integer("channels", channels), (1, 3))
    given = None if value_range is None else dict.fromkeys(NOMINAL, checked_range(value_range))
    found = find_splits(folder, pictures := find_pictures(folder))
    training = [picture for picture, _ in found["train"]]
    shape = (
        *(wanted or _usual_size(training)),
        channels or (1 if all(x.is_grey for part in found.values() for x, _ in part) else 3),
    )
    levels, how = given or measure_levels(training), {"validation": validation, "test": test}
    data = _without_leaks(folder, found, _read(found, shape, crop, levels))
    data = data.split(**{name: x for name, x in how.items() if name not in found}, seed=seed)
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    classes = listed(in_order({label for _, label in found["train"]}))
    logger.info("%s: %s images of %s, as %d x %d x %d", folder, sizes, classes, *shape)
    for black, white in set(levels.values()):
        logger.info("%s: in images of over 8 bits, %g is black and %g white", folder, black, white)
    return replace(data, former=partial(_read_formerly, folder, pictures, shape, crop, how, seed))


def _read(found: Labelled, shape: tuple[int, ...], crop: bool, levels: Levels | None) -> Dataset:
    fits = sum(map(len, found.values())) * np.prod(shape, dtype=float) <= memory_budget()
    splits: dict[str, Any] = {}
    for name, labelled in found.items():
        pixels = as_pixels([x.path for x, _ in labelled], shape, crop=crop, levels=levels)
        splits[name] = Split(pixels[:] if fits else pixels, [label for _, label in labelled])
    return Dataset(**splits, full_scale=255, crop=crop, levels=levels)


def _read_formerly(
    folder: Path,
    pictures: list[Picture],
    shape: tuple[int, ...],
    crop: bool,
    shares: dict[str, float],
    seed: int,
) -> Dataset:
    found = find_splits(folder, pictures, within_classes=False)
    how = {name: 0 if name in found else share for name, share in shares.items()}
    return _read(found, shape, crop, None).split_formerly({**how, "seed": seed})


def _without_leaks(folder: Path, found: Labelled, data: Dataset) -> Dataset:
    """Copies of training images in the other splits' folders would raise their scores."""
    held: dict[str, Any] = {name: x for name, x in data.splits.items() if name != "train"}
    trained = hashes(data.train.inputs) if held else ()
    for name, split in held.items():
        if (is_copy := np.isin(hashes(split.inputs), trained)).all():
            logger.warning("%s: all the %s images are copies of training images", folder, name)
        elif is_copy.any():
            names = listed(x.path.relative_to(folder) for x, _ in compress(found[name], is_copy))
            logger.warning("%s: left out copies of training images: %s", folder, names)
            held[name] = split.subset(np.flatnonzero(~is_copy))
    return replace(data, **held)


def _usual_size(pictures: list[Picture]) -> tuple[int, ...]:
    size = Counter(picture.size for picture in pictures).most_common(1)[0][0]
    scale = min(LONGEST_SIDE / max(size), 1)
    return tuple(max(round(side * scale), 1) for side in size)
