"""Folders of images, with a folder for each class."""

import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jarilo import validation as checked
from jarilo.data.dataset import SPLIT_ALIASES, SPLIT_NAMES, Dataset, Split
from jarilo.data.files import as_path
from jarilo.data.lazy import memory_budget
from jarilo.data.names import counted, folded, in_order, listed
from jarilo.data.pictures import Picture, as_pixels, look_at
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike

LONGEST_SIDE = 64  # unless a size is given

_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")

logger = logging.getLogger("jarilo")


def read_images(
    folder: PathLike,
    *,
    size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    crop: bool = False,
    validation: float = 0.0,
    test: float = 0.0,
    seed: int = 0,
) -> Dataset:
    """The images in a folder of class folders, as bytes, stretched to `size`: (height, width).

    By default that is the commonest size, made at most 64 pixels long, and there are 3 `channels`
    unless all images are grey. With `crop`, an image keeps its proportions and loses two edges.
    Folders named train, val and test, each with class folders, are those splits.
    A set that is too large for memory stays on the disk.
    """
    folder, crop = as_path(folder), checked.switch("crop", crop)
    wanted = None if size is None else checked.integers("size", size, 2)
    if channels is not None:
        checked.choice("channels", checked.integer("channels", channels), (1, 3))
    found = _find_splits(folder, find_pictures(folder))
    everything = [picture for labelled in found.values() for picture, _ in labelled]
    shape = (
        *(wanted or _usual_size([picture for picture, _ in found["train"]])),
        channels or (1 if all(picture.is_grey for picture in everything) else 3),
    )
    fits = len(everything) * np.prod(shape, dtype=float) <= memory_budget()
    splits: dict[str, Any] = {}
    for name, labelled in found.items():
        pixels = as_pixels([picture.path for picture, _ in labelled], shape, crop=crop)
        splits[name] = Split(pixels[:] if fits else pixels, [label for _, label in labelled])
    shares = {"validation": validation, "test": test}
    data = Dataset(**splits, full_scale=255, crop=crop).split(
        **{name: share for name, share in shares.items() if name not in splits}, seed=seed
    )
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    classes = listed(in_order({label for _, label in found["train"]}))
    logger.info("%s: %s images of %s, as %d x %d x %d", folder, sizes, classes, *shape)
    return data


def find_pictures(folder: Path) -> list[Picture]:
    """The images at any depth, by name. Other files are logged, and broken images are refused."""
    search = _Search(folder)
    pictures = list(search.walk(folder, ()))
    if broken := search.broken:
        more = f"\n... and {len(broken) - 10:,} more" if len(broken) > 10 else ""
        raise JariloValueError("\n".join(broken[:10]) + more)
    for names, kind, level in (
        (search.strays, "what holds no image", logging.WARNING),
        (search.hidden, "what is hidden", logging.INFO),
    ):
        if names:
            logger.log(level, "%s: left out %s: %s", folder, kind, listed(names))
    if not pictures:
        raise JariloValueError(f"there are no images in {folder}")
    return pictures


@dataclass
class _Search:
    root: Path
    strays: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)

    def walk(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Picture]:
        try:
            names = in_order(path.name for path in folder.iterdir())
        except OSError as error:
            raise JariloValueError(f"cannot read the folder {folder}: {error.strerror}") from error
        if not names and above:
            self.strays.append(self._shown(folder))
        above = (*above, folder.resolve())
        for path in map(folder.joinpath, names):
            if path.name.startswith(".") or path.name.lower() in _SYSTEM_FILES:
                self.hidden.append(self._shown(path))
            elif os.path.isdir(path) and path.resolve() not in above:  # noqa: PTH112 (may raise)
                yield from self.walk(path, above)
            elif os.path.exists(path) and not path.is_file():  # noqa: PTH110
                self.strays.append(self._shown(path))  # such as a pipe, or a link to a parent
            else:
                yield from self._look_at(path)

    def _look_at(self, path: Path) -> Iterator[Picture]:
        try:
            if picture := look_at(path):
                yield picture
            else:
                self.strays.append(self._shown(path))
        except JariloValueError as error:
            self.broken.append(str(error))

    def _shown(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _find_splits(folder: Path, pictures: list[Picture]) -> dict[str, list[tuple[Picture, str]]]:
    """Each split's pictures, with their classes."""
    places = [picture.path.relative_to(folder).parts[:-1] for picture in pictures]
    tops = {SPLIT_ALIASES.get(folded(place[0])) for place in places if len(place) > 1}
    # Where it holds images itself, "train" is a class, as beside "bus".
    is_class = any(len(place) == 1 and folded(place[0]) == "train" for place in places)
    has_splits = "train" in tops and None not in tops and not is_class
    found: dict[str, list[tuple[Picture, str]]] = {name: [] for name in SPLIT_NAMES}
    spellings: dict[str, str] = {}
    unlabelled = []
    for picture, place in zip(pictures, places, strict=True):
        if len(place) <= has_splits:
            unlabelled.append(picture.path.relative_to(folder).as_posix())
            continue
        split = SPLIT_ALIASES[folded(place[0])] if has_splits else "train"
        label = unicodedata.normalize("NFC", place[has_splits])  # macOS takes accents apart.
        found[split].append((picture, label))
        if split == "train":
            spellings[folded(label)] = label
    classes = {label for _, label in found["train"]}
    if len(classes) < 2:
        raise JariloValueError(
            f"{folder} must hold a folder of images for each of two or more classes, "
            f"but has {f'only {listed(classes)}' if classes else 'none'}"
        )
    if unlabelled:
        count = counted(len(unlabelled), "image")
        logger.warning("%s: left out %s in no class folder: %s", folder, count, listed(unlabelled))
    return {
        name: [(p, x if x in classes else spellings.get(folded(x), x)) for p, x in labelled]
        for name, labelled in found.items()
        if labelled
    }


def _usual_size(pictures: list[Picture]) -> tuple[int, ...]:
    size = Counter(picture.size for picture in pictures).most_common(1)[0][0]
    scale = min(LONGEST_SIDE / max(size), 1)
    return tuple(max(round(side * scale), 1) for side in size)
