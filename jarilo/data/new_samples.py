"""Reading new files for a trained model, in the way in which its training data were read."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jarilo.data import pixel_scale
from jarilo.data.arrays import holds_arrays, read_array
from jarilo.data.dataset import INPUT, as_samples
from jarilo.data.files import as_path, first_bytes
from jarilo.data.folders import find_pictures
from jarilo.data.lazy import Samples
from jarilo.data.pictures import as_pixels, look_at
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.transforms import AS_THEY_ARE
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike


class NamedSamples(NamedTuple):
    """`names` are of files, or are the numbers of rows from 1, as `name_column` says."""

    inputs: Samples
    names: Sequence[str] | Sequence[int]
    name_column: str


def read_samples(
    path: PathLike, encoding: Preprocessing | None, input_shape: tuple[int, ...]
) -> NamedSamples:
    """The samples in a table, a file of arrays, an image or a folder, as `predict` takes them.

    Images and large NPY files are read only as their samples are asked for.
    """
    path = as_path(path)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir may raise)
        return as_pictures(path, [x.path for x in find_pictures(path)], encoding, input_shape)
    if holds_arrays(first_bytes(path)):
        array = read_array(path, "inputs")
        is_one_sample = array.size == math.prod(input_shape) and array.shape[:1] != (1,)
        inputs = as_samples(f"the inputs in {path}", array[np.newaxis] if is_one_sample else array)
    elif look_at(path):
        return as_pictures(path.parent, [path], encoding, input_shape)
    else:
        from jarilo.data.tables.inputs import read_inputs

        inputs = read_inputs(path, encoding.schema if encoding else None, math.prod(input_shape))
    if encoding is not None and math.prod(inputs.shape[1:]) == math.prod(input_shape):
        encoding.check_scale(f"the inputs in {path}", inputs, input_shape)
    return NamedSamples(inputs, range(1, len(inputs) + 1), "row")


def as_pictures(
    folder: Path, paths: list[Path], encoding: Preprocessing | None, input_shape: tuple[int, ...]
) -> NamedSamples:
    shape = (*input_shape, 1) if len(input_shape) == 2 else tuple(input_shape)
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise JariloValueError(
            f"{paths[0]} cannot be read as an image for this model, whose samples have shape "
            f"{tuple(input_shape)}: give it a table, or an NPY, NPZ or IDX file"
        )
    encoding = encoding or Preprocessing({INPUT: AS_THEY_ARE}, {})
    pixels = as_pixels(paths, shape, crop=encoding.crop, levels=encoding.levels)
    names = [path.relative_to(folder).as_posix() for path in paths]
    return NamedSamples(
        pixel_scale.fitted(paths[0], pixels, encoding.white_for(shape)), names, "file"
    )
