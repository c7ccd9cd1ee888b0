"""Running samples through a net that is ready, and what its outputs are called."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.dataset import Columns
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.transforms import Ids
from jarilo.model.loss import Loss
from jarilo.model.net import Input
from jarilo.units import Layer

# Of all the layers' outputs together: 256 MiB in float32.
_MOST_VALUES = 1 << 26


def rows_that_fit(layers: Sequence[Layer], most: int = 128) -> int:
    """A batch size of up to `most` that takes a modest amount of memory."""
    values = sum(math.prod(layer.output.shape[1:]) for layer in layers)
    return min(max(_MOST_VALUES // values, 1), most)


def run(
    columns: Columns,
    inputs: Mapping[str, Input],
    order: Sequence[Layer],
    outputs: Mapping[str, Layer],
    encoding: Preprocessing | None,
) -> dict[str, NDArray[Any]]:
    """The plain values of the `outputs`. The samples are read and normalized a batch at a time."""
    count, first = len(next(iter(columns.values()))), next(iter(inputs.values()))
    rows, minibatch = first.output.shape[0], first.minibatch
    results = {
        name: np.empty((count, *x.output.shape[1:]), x.output.dtype) for name, x in outputs.items()
    }
    with minibatch.evaluating():
        for start in range(0, count, rows):
            size = min(rows, count - start)
            for name, source in inputs.items():
                padded = np.zeros(source.output.shape, source.output.dtype)
                part = columns[name][start : start + size]
                if encoding is not None:
                    part = encoding.inputs[name].apply(part, padded.dtype)
                padded[:size] = Ids().apply(part, padded.dtype) if source.integers else part
                source.output.assign(padded)
            minibatch.valid_rows.assign(size)
            for layer in order:
                layer.run()
            for name, layer in outputs.items():
                results[name][start : start + size] = layer.output.numpy()[:size]
    return results


def output_names(last: Layer, encoding: Preprocessing | None, loss: Loss) -> list[str]:
    """A name for each value of a flattened prediction. Probabilities begin with "p_"."""
    count = math.prod(last.output.shape[1:])
    if encoding is not None:
        if encoding.classes is not None:
            return [f"p_{label}" for label in encoding.classes.tolist()]
        if loss.of(next(iter(encoding.targets)), encoding).link == "sigmoid":
            return [f"p_{index}" for index in range(count)]
        if encoding.schema is not None and count == 1:
            return [encoding.schema.label]
        if encoding.schema is not None and count == len(encoding.schema.input_names):
            return encoding.schema.input_names  # A table has one target, so this restores a row.
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
