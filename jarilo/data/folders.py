"""The images in a folder, and what its folders mean: splits and classes."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from jarilo.data.dataset import SPLIT_ALIASES, SPLIT_NAMES
from jarilo.data.names import counted, folded, in_order, listed
from jarilo.data.pictures import Picture, look_at
from jarilo.errors import JariloValueError

# Each split's pictures, with their classes.
Labelled = dict[str, list[tuple[Picture, str]]]
# Pictures, each with the names of the folders that lead to it.
_Placed = list[tuple[Picture, tuple[str, ...]]]

_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_SPLITS = SPLIT_ALIASES | dict.fromkeys(("validate", "dev", "eval", "evaluation"), "validation")
_SPLITS |= {"trn": "train", "tst": "test"}
_FILLER = r"(data|sets?|split|images?|imgs?|pictures|photos|files|dir|folder|seg)*"
_SPLIT_WORD = re.compile(f"{_FILLER}({'|'.join(_SPLITS)}){_FILLER}")
_ALSO_CLASSES = ("train", "training", "valid", "dev", "eval", "evaluation")  # as beside "bus"

logger = logging.getLogger("jarilo")


def find_pictures(root: Path) -> list[Picture]:
    """The images at any depth, by name. Other files are logged, and broken images are refused."""
    pictures, strays, hidden, broken = [], [], [], []
    for path in _walk(root, ()):
        try:
            if _is_hidden(path):
                hidden.append(path)
            elif os.path.exists(path) and not path.is_file():  # noqa: PTH110 (may raise)
                strays.append(path)  # such as an empty folder, a pipe, or a link to a parent
            elif picture := look_at(path):
                pictures.append(picture)
            else:
                strays.append(path)
        except JariloValueError as error:
            broken.append(str(error))
    if broken:
        more = f"\n... and {len(broken) - 10:,} more" if len(broken) > 10 else ""
        raise JariloValueError("\n".join(broken[:10]) + more)
    if strays:
        logger.warning("%s: left out what holds no image: %s", root, _shown(root, strays))
    if hidden:
        logger.info("%s: left out what is hidden: %s", root, _shown(root, hidden))
    if not pictures:
        raise JariloValueError(f"there are no images in {root}")
    return pictures


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """All but the folders that are entered and hold something."""
    try:
        names = in_order(path.name for path in folder.iterdir())
    except OSError as error:
        raise JariloValueError(f"cannot read the folder {folder}: {error.strerror}") from error
    if not names and above:
        yield folder
    above = (*above, folder.resolve())
    for path in map(folder.joinpath, names):
        if not _is_hidden(path) and os.path.isdir(path) and path.resolve() not in above:  # noqa: PTH112 (may raise)
            yield from _walk(path, above)
        else:
            yield path


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name.lower() in _SYSTEM_FILES


def _shown(root: Path, paths: list[Path]) -> str:
    return listed(path.relative_to(root).as_posix() for path in paths)


def find_splits(root: Path, pictures: list[Picture], *, within_classes: bool = True) -> Labelled:
    """Split folders hold class folders, or else lie `within_classes`."""
    placed = [(x, x.path.relative_to(root).parts[:-1]) for x in pictures]
    parts = _parts(root, placed, within_classes)
    # macOS takes accents apart.
    found = {
        name: [(x, unicodedata.normalize("NFC", place[0])) for x, place in parts[name] if place]
        for name in SPLIT_NAMES
        if name in parts
    }
    classes = {label for _, label in found["train"]}
    if len(classes) < 2:
        raise JariloValueError(
            f"{root} must hold a folder of images for each of two or more classes, "
            f"but has {f'only {listed(classes)}' if classes else 'none'}"
        )
    used = {x for labelled in found.values() for x, _ in labelled}
    if unused := [x.path for x in pictures if x not in used]:
        count = counted(len(unused), "image")
        logger.warning("%s: left out %s in no class folder: %s", root, count, _shown(root, unused))
    spellings = {folded(label): label for label in in_order(classes)}
    return {
        name: [(p, x if x in classes else spellings.get(folded(x), x)) for p, x in labelled]
        for name, labelled in found.items()
        if labelled
    }


def _parts(folder: Path, placed: _Placed, within_classes: bool) -> dict[str, _Placed]:
    """Each split's pictures, placed from their class folders on."""
    tops = _by_folder(placed)
    if splits := _split_folders(tops):
        if odd := [name for name in tops if name not in splits]:
            raise JariloValueError(
                f"{folder} has the split folders {listed(splits)}, so it is not clear what the "
                f"images in {listed(odd)} are for: move those out, or into a split. If all these "
                f"folders are classes, rename {listed(splits)}"
            )
        if len(set(splits.values())) < len(splits) or "train" not in splits.values():
            raise JariloValueError(
                f"{folder} has the split folders {listed(splits)}, but needs one to train on and "
                "at most one of each other kind: merge or rename them, as train, val and test"
            )
        return {split: _unwrapped(tops[name]) for name, split in splits.items()}
    inner = [x for x in tops if "train" in _split_folders(_by_folder(tops[x])).values()]
    if len(tops) == len(inner) == 1:  # as an archive unpacks
        return _parts(folder / inner[0], tops[inner[0]], within_classes)
    if not inner or not within_classes:
        wrappers = [x for x in tops if re.fullmatch(_FILLER, folded(x)) and _has_classes(tops[x])]
        if within_classes and wrappers and len(tops) > 1:
            raise JariloValueError(
                f"{folder / wrappers[0]} seems to hold the classes, but there are more images "
                "beside it: name that folder, or rename it if it is a class"
            )
        return {"train": _unwrapped(placed) if within_classes and wrappers else placed}
    if odd := [name for name in tops if name not in inner]:
        raise JariloValueError(
            f"in {folder}, there are split folders in {listed(inner)} but not in {listed(odd)}: "
            "name the one folder that holds the data, or give every class its split folders"
        )
    swapped = [(x, (*place[1:2], *place[:1])) for x, place in placed if len(place) > 1]
    return _parts(folder / "*", swapped, within_classes)


def _by_folder(placed: _Placed) -> dict[str, _Placed]:
    tops = defaultdict(list)
    for picture, place in placed:
        if place:
            tops[place[0]].append((picture, place[1:]))
    return tops


def _unwrapped(placed: _Placed) -> _Placed:
    """Archives unpack as training_set/training_set/cats."""
    name, inside = next(iter(_by_folder(placed).items()), ("", []))
    is_wrapper = _meaning(name) or re.fullmatch(_FILLER, folded(name))
    is_alone = len(inside) == sum(bool(place) for _, place in placed)
    return inside if is_wrapper and is_alone and _by_folder(inside) else placed


def _split_folders(tops: dict[str, _Placed]) -> dict[str, str]:
    """cats_train is a split beside cats_test, and bullet_train is a class beside test_tube.

    train_v2 is a split beside test_final only if they have the same folders inside.
    """
    meanings = {name: meaning for name in tops if (meaning := _meaning(name))}
    insides = [{*_by_folder(tops[name])} for name in meanings]
    are_alike = len(insides) > 1 and len(set.intersection(*insides)) > 1
    splits = {
        name: split
        for name, (split, rest) in meanings.items()
        if are_alike
        or not rest
        or any(x != split and more == rest for x, more in meanings.values())
    }
    if len(splits) == 1 and folded(name := next(iter(splits))) in _ALSO_CLASSES:
        return splits if _has_classes(_unwrapped(tops[name])) else {}
    return splits


def _has_classes(placed: _Placed) -> bool:
    return len(_by_folder(placed)) > 1 and 2 * sum(not place for _, place in placed) < len(placed)


def _meaning(name: str) -> tuple[str, list[str]] | None:
    """The split that a folder's name speaks of, and the words in it that say more."""
    words = re.findall(r"[^\W\d_]+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
    found = [_SPLITS[match[2]] for word in words if (match := _SPLIT_WORD.fullmatch(word))]
    rest = [x for x in words if not (_SPLIT_WORD.fullmatch(x) or re.fullmatch(_FILLER, x))]
    return (found[0], rest) if len(found) == 1 else None
