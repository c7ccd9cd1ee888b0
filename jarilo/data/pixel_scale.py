"""Whether a model takes pixels from 0 to 1 or from 0 to 255, and whether new ones agree."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.lazy import LazySamples, Samples
from jarilo.errors import JariloValueError

NO_PIXELS = 0  # the white of inputs that have an image's shape, and neither of the two scales

_SAMPLES = 64  # that stand for a set, where looking at all would be slow
_FLAT_IMAGE = 64  # values, at least
_OVERSHOOT = 0.1  # as of resampling
_DARK = 16


def white_of(inputs: Samples) -> int | None:
    """1 or 255 for training inputs that are pixels, and None if it is not known what they are."""
    shape, some = inputs.shape[1:], _some(inputs).astype(np.float64)
    is_image = len(shape) in (2, 3) and min(shape[:2]) > 1 and math.prod(shape[2:]) <= 4
    if not is_image and math.prod(shape) < _FLAT_IMAGE:
        return None
    (low, high), is_whole = _ends(inputs), not (some % 1).any()
    if not is_image:  # Only the very shades of 8 bits tell a flattened image from a table's row.
        are_shares = not is_whole and np.allclose(some * 255, np.rint(some * 255), 0, 1e-3)
        white = 255 if is_whole else 1 if are_shares else None
        return white if (low, high) == (0, white) else None
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 1
    if low < -255 * _OVERSHOOT or high > 255 * (1 + _OVERSHOOT):
        return NO_PIXELS
    if high <= _DARK and inputs.dtype != np.uint8:
        return NO_PIXELS
    return 255 if is_whole or high > 255 * (1 - _OVERSHOOT) else None


def white_from(mean: NDArray[Any], deviation: NDArray[Any]) -> int | None:
    """For a model of release 0.1, which has only these. A range puts a bound on the variance."""
    if (deviation**2 < 0.999 * mean * (1 - mean)).all():
        return 1
    return 255 if ((deviation > 10) & (deviation**2 <= 1.001 * mean * (255 - mean))).all() else None


def check(name: str, inputs: Samples, white: int, *, knows_greys: bool) -> None:
    """Pixels on the other scale would give nonsense that looks like results."""
    if not inputs.size or (white == 255 and knows_greys and inputs.dtype.kind in "iu"):
        return
    low, high = _ends(inputs)
    if white == 255 and low >= -_OVERSHOOT and 0 < high <= 1 + _OVERSHOOT:
        # A dark image may have only 0 and 1, but nothing in between.
        is_other = not knows_greys or inputs.dtype == bool or (_held(inputs) % 1).any()
    else:
        is_other = white == 1 and high > (1 if inputs.dtype == np.uint8 else _DARK)
    if is_other:
        raise JariloValueError(
            f"{name} go from {low:g} to {high:g}, but the model was trained on pixels from 0 to "
            f"{white}: {'divide' if white == 1 else 'multiply'} them by 255"
        )


def fitted(name: object, pixels: LazySamples, white: int | None) -> LazySamples:
    """The bytes of image files, on the model's scale."""
    if white == NO_PIXELS:
        raise JariloValueError(
            f"{name} cannot be read as an image for this model, which takes values other than "
            "pixels from 0 to 1 or 255: give it an NPY file, made as its training data were"
        )
    if white != 1:
        return pixels
    rows, shape = np.arange(len(pixels)), pixels.shape[1:]
    return LazySamples(lambda places: pixels[places] / np.float32(255), rows, shape, np.float32)


def _some(inputs: Samples) -> NDArray[Any]:
    return inputs[:: math.ceil(len(inputs) / _SAMPLES)]


def _held(inputs: Samples) -> NDArray[Any]:
    return _some(inputs) if isinstance(inputs, LazySamples) else inputs


def _ends(inputs: Samples) -> tuple[float, float]:
    return float((values := _held(inputs)).min()), float(values.max())
