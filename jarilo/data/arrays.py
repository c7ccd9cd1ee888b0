"""Data sets in NPY, NPZ and IDX files: which array is what."""

import gzip
import logging
import os
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.dataset import SPLIT_ALIASES, SPLIT_NAMES, Dataset, Split, full_scale_of
from jarilo.data.files import as_path, first_bytes, unpacked
from jarilo.data.idx import is_idx, read_idx
from jarilo.data.lazy import memory_budget
from jarilo.data.names import listed
from jarilo.errors import JariloError, JariloValueError
from jarilo.storage import PathLike

_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK\x03\x04"
_ROLES = {
    **dict.fromkeys(("x", "inputs", "images", "data", "features", "arr_0"), "inputs"),
    **dict.fromkeys(("y", "targets", "target", "labels", "label", "arr_1"), "targets"),
}
_NAMING = "name them x and y, or x_train, y_train, x_test and so on"

logger = logging.getLogger("jarilo")


def read_arrays(path: PathLike, targets: PathLike | None = None) -> Dataset:
    """The splits in an NPZ file, or the inputs in one NPY or IDX file with `targets` in another.

    An NPY file that is too large for memory stays on the disk.
    """
    path = as_path(path)
    found = _read_all(path)
    if targets is not None:
        found["train", "targets"] = read_array(as_path(targets), "targets")
    splits: dict[str, Any] = {}
    try:
        for name in SPLIT_NAMES:
            inputs = found.get((name, "inputs"))
            if inputs is not None:
                splits[name] = Split(inputs, found.get((name, "targets")))
            elif name == "train" or (name, "targets") in found:
                raise JariloValueError(f"there are no {name} inputs: {_NAMING}")
        return Dataset(**splits, full_scale=full_scale_of(splits["train"]))
    except JariloError as error:
        raise type(error)(f"{path}: {error}") from None


def holds_arrays(start: bytes) -> bool:
    return start.startswith((_NPY_MAGIC, _ZIP_MAGIC)) or is_idx(start)


def read_array(path: Path, role: str) -> NDArray[Any]:
    """A file's only array, or its only one of "inputs" or "targets"."""
    found = _read_all(path)
    fitting = [key for key in found if key[1] == role or len(found) == 1]
    if len(fitting) != 1:
        has = f"{role} of {listed(split for split, _ in fitting)}" if fitting else f"no {role}"
        raise JariloValueError(f"{path} has {has}: save the one array that is meant by itself")
    return found[fitting[0]]


def read_named(path: PathLike, names: Collection[str]) -> dict[str, NDArray[Any]]:
    """The arrays of these names in an NPZ file."""
    path = as_path(path)
    if not os.path.isdir(path) and first_bytes(path).startswith(_ZIP_MAGIC):  # noqa: PTH112
        with _opened(path) as contents:
            arrays = np.load(contents)
            if all(name in arrays for name in names):
                return {name: arrays[name] for name in names}
    raise JariloValueError(f"{path} must be an NPZ file with the arrays {listed(names)}")


def _read_all(path: Path) -> dict[tuple[str, str], NDArray[Any]]:
    """The file's arrays, by split and role."""
    if is_idx(start := first_bytes(path)):
        return {("train", "inputs"): read_idx(path)}
    if not holds_arrays(start):
        raise JariloValueError(f"{path} is not an NPY, NPZ or IDX file: it starts with {start!r}")
    with _opened(path) as contents:
        if start.startswith(_ZIP_MAGIC):
            arrays = np.load(contents)
            return {meaning: arrays[name] for meaning, name in _names(path, arrays).items()}
        if path.stat().st_size > memory_budget() and not isinstance(contents, gzip.GzipFile):
            return {("train", "inputs"): np.load(path, "r")}
        values = np.load(contents)
        if contents.read(1):  # At its end, gzip also checks its sum.
            raise ValueError(f"there is more in it than an array of shape {values.shape}")
        return {("train", "inputs"): values}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with unpacked(path) as contents, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of Python 2's headers and of old names for types
            yield contents
    except JariloError:
        raise
    except Exception as error:  # Zip, its codecs and Python's parser each have many ways to refuse.
        cause = "it holds pickled objects, which could run code: save numbers or text"
        cause = cause if "allow_pickle" in str(error) else str(error)
        raise JariloValueError(f"{path} cannot be read as arrays: {cause}") from error


def _names(path: Path, arrays: Any) -> dict[tuple[str, str], str]:
    if not all(name.endswith(".npy") for name in arrays.zip.namelist()):
        raise JariloValueError(f"{path}: this zip archive is no NPZ file; save a workbook as CSV")
    names: dict[tuple[str, str], str] = {}
    for name in arrays:
        meaning = _meaning(name) if len(arrays) > 1 else ("train", "inputs")
        if meaning and (other := names.setdefault(meaning, name)) != name:
            raise JariloValueError(f"{path}: both {other} and {name} may be the {meaning[1]}")
    if not names:
        raise JariloValueError(f"{path}: it is not clear what {listed(arrays)} are: {_NAMING}")
    if unused := [name for name in arrays if name not in names.values()]:
        logger.warning("%s: left out %s; to use arrays, %s", path, listed(unused), _NAMING)
    return names


def _meaning(name: str) -> tuple[str, str] | None:
    words = name.lower().replace("-", "_").split("_")
    splits = [SPLIT_ALIASES[word] for word in words if word in SPLIT_ALIASES]
    role = _ROLES.get("_".join(word for word in words if word not in SPLIT_ALIASES))
    return None if role is None else (splits[0] if splits else "train", role)
