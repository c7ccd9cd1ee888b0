"""Running samples through a net that is ready, and what its outputs are called."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.lazy import Samples
from jarilo.data.preprocessing import Preprocessing
from jarilo.model.loss import Loss
from jarilo.units import Layer

# Of all the layers' outputs together: 256 MiB in float32.
_MOST_VALUES = 1 << 26


def rows_that_fit(layers: Sequence[Layer], most: int = 128) -> int:
    """A batch size of up to `most` that takes a modest amount of memory."""
    values = sum(math.prod(layer.output.shape[1:]) for layer in layers)
    return min(max(_MOST_VALUES // values, 1), most)


def outputs_for(
    samples: Samples, layers: Sequence[Layer], encoding: Preprocessing | None
) -> NDArray[Any]:
    """The last layer's outputs. The samples are read and normalized a batch at a time."""
    source, minibatch, output = layers[0].output, layers[0].minibatch, layers[-1].output
    rows = source.shape[0]
    results = np.empty((len(samples), *output.shape[1:]), output.dtype)
    padded = np.zeros(source.shape, source.dtype)
    with minibatch.evaluating():
        for start in range(0, len(samples), rows):
            part = samples[start : start + rows]
            if encoding is not None:
                part = encoding.input_normalizer.apply(part, source.dtype)
            padded[: len(part)] = part
            source.assign(padded)
            minibatch.valid_rows.assign(len(part))
            for layer in layers:
                layer.run()
            results[start : start + rows] = output.numpy()[: len(part)]
    return results


def output_names(last: Layer, encoding: Preprocessing | None, loss: Loss) -> list[str]:
    """A name for each value of a flattened prediction. Probabilities begin with "p_"."""
    count = math.prod(last.output.shape[1:])
    if encoding is not None:
        if encoding.classes is not None:
            return [f"p_{label}" for label in encoding.classes.tolist()]
        if loss.is_binary:
            return [f"p_{index}" for index in range(count)]
        if encoding.schema is not None and count == 1:
            return [encoding.schema.label]
        if encoding.schema is not None and count == len(encoding.schema.input_names):
            return encoding.schema.input_names  # A table has one target, so this restores a row.
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
