"""Samples and filters as small PNG pictures."""

import base64
import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data import Dataset
from jarilo.devices import Shape
from jarilo.report.overview import Json
from jarilo.units import All2All, Conv, FullBatchLoader
from jarilo.units.layers.weighted import WeightedLayer

_LONGEST_SIDE = 64
_MOST_FILTERS = 32
_LEAST_SIDE = 4  # Smaller samples are shown as numbers.


def picture_shape(shape: Shape, data: Dataset) -> Shape | None:
    """The height, width and channels of samples that are pictures. 8-bit ones may be flat."""
    if len(shape) == 1 and data.full_scale > 1 and math.isqrt(shape[0]) ** 2 == shape[0]:
        shape = (math.isqrt(shape[0]),) * 2
    if len(shape) not in (2, 3) or min(shape[:2]) < _LEAST_SIDE or data.schema is not None:
        return None
    return (*shape, 1)[:3]


def png(image: NDArray[Any], black: float, white: float) -> str:
    """Three channels are colours. Of any other number, the mean is shown."""
    from PIL import Image

    stride = -(-max(image.shape[:2]) // _LONGEST_SIDE)
    image = image[::stride, ::stride].astype(np.float64)
    if image.shape[2] != 3:
        image = image.mean(2)
    shares = np.nan_to_num((image - black) / (white - black or 1)).clip(0, 1)
    file = io.BytesIO()
    Image.fromarray(np.rint(255 * shares).astype(np.uint8)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def filters(layer: WeightedLayer | None, loader: FullBatchLoader) -> Json | None:
    """A picture for each of the layer's first outputs; for rows of numbers, one of all weights."""
    if not isinstance(layer, Conv | All2All):
        return None
    weights = layer.weights.numpy()
    weights = weights.T if layer.weights_transposed else weights
    shown, shape = weights[:_MOST_FILTERS], picture_shape(loader.data.input_shape, loader.data)
    if isinstance(layer, Conv):
        images = shown.reshape(len(shown), layer.ky, layer.kx, -1)
    elif shape is not None and math.prod(shape) == weights.shape[1]:
        images = shown.reshape(len(shown), *shape)
    else:
        shown = weights[:_LONGEST_SIDE, :_LONGEST_SIDE]
        images = shown[np.newaxis, :, :, np.newaxis]
    peaks = np.abs(images).max((1, 2, 3)).tolist()
    return {
        "layer": layer.label,
        "step": loader.step,
        "shown": len(shown),
        "count": len(weights),
        "is_matrix": len(images) != len(shown),
        "pictures": [png(image, -peak, peak) for image, peak in zip(images, peaks, strict=True)],
    }
