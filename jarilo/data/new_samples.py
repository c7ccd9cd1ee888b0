"""Reading new files for a trained model, in the way in which its training data were read."""

import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jarilo.data.arrays import holds_arrays, read_array
from jarilo.data.dataset import as_samples
from jarilo.data.encoding import Encoding
from jarilo.data.files import as_path, first_bytes
from jarilo.data.images import find_pictures
from jarilo.data.lazy import Samples
from jarilo.data.pictures import as_pixels, look_at, may_be_picture
from jarilo.data.tables.reading import read_inputs
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike

_OTHER_SCALE = (
    "%s is read as values from %s, but the model has learnt from values of about %s: give it "
    "arrays on that scale"
)
_IMAGES_FOR_SCALE, _LEAST_SPREAD_OF_BYTES, _LEAST_PEAK_OF_BYTES = 64, 10, 100

logger = logging.getLogger("jarilo")


class NamedSamples(NamedTuple):
    """`names` are of files, or are the numbers of rows from 1, as `name_column` says."""

    inputs: Samples
    names: Sequence[str] | Sequence[int]
    name_column: str


def read_samples(
    path: PathLike, encoding: Encoding | None, input_shape: tuple[int, ...]
) -> NamedSamples:
    """The samples in a CSV, NPY, NPZ or IDX file, an image or a folder, as `predict` takes them.

    Images and large NPY files are read only as their samples are asked for.
    """
    path, crop = as_path(path), encoding is not None and encoding.crop
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir may raise)
        shape = _picture_shape(path, encoding, input_shape)
        paths = [picture.path for picture in find_pictures(path)]
        names = [each.relative_to(path).as_posix() for each in paths]
        return NamedSamples(as_pixels(paths, shape, crop=crop), names, "file")
    if holds_arrays(start := first_bytes(path)):
        array = read_array(path, "inputs")
        is_one_sample = array.size == math.prod(input_shape) and array.shape[:1] != (1,)
        inputs = as_samples(f"the inputs in {path}", array[np.newaxis] if is_one_sample else array)
    elif may_be_picture(path, start) and look_at(path):
        shape = _picture_shape(path, encoding, input_shape)
        return NamedSamples(as_pixels([path], shape, crop=crop), [path.name], "file")
    else:
        inputs = read_inputs(path, encoding.schema if encoding else None, math.prod(input_shape))
    if encoding is not None and len(input_shape) == 3:
        _check_scale(path, inputs, encoding)
    return NamedSamples(inputs, range(1, len(inputs) + 1), "row")


def _picture_shape(
    path: Path, encoding: Encoding | None, input_shape: tuple[int, ...]
) -> tuple[int, ...]:
    shape = (*input_shape, 1) if len(input_shape) == 2 else tuple(input_shape)
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise JariloValueError(
            f"{path} cannot be read as images for this model, whose samples have shape "
            f"{tuple(input_shape)}: give it a CSV, NPY, NPZ or IDX file"
        )
    if encoding is not None and _has_learnt_shares(encoding):
        logger.warning(_OTHER_SCALE, path, "0 to 255", "0 to 1")
    return shape


def _check_scale(path: Path, images: Samples, encoding: Encoding) -> None:
    """Pixels on the other of the two usual scales would give nonsense that looks like results."""
    peak = np.max(images[:_IMAGES_FOR_SCALE], initial=0)
    if 0 < peak <= 1 and encoding.inputs.deviation.min() > _LEAST_SPREAD_OF_BYTES:
        logger.warning(_OTHER_SCALE, path, "0 to 1", "0 to 255")
    elif peak > _LEAST_PEAK_OF_BYTES and _has_learnt_shares(encoding):
        logger.warning(_OTHER_SCALE, path, "0 to 255", "0 to 1")


def _has_learnt_shares(encoding: Encoding) -> bool:
    return bool(encoding.inputs.mean.max() <= 1 and encoding.inputs.deviation.max() < 1)
