"""What the columns of a model's predictions are called."""

import math

from jarilo.data.preprocessing import Preprocessing
from jarilo.model.loss import Loss
from jarilo.units import Layer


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
