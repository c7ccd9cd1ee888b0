"""What the columns of a model's predictions are called."""

import math

from jarilo.data.dataset import OUTPUT
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.transforms import Labels
from jarilo.model.loss import Loss
from jarilo.units import Layer


def output_names(
    last: Layer, encoding: Preprocessing | None, loss: Loss, name: str = OUTPUT
) -> list[str]:
    """One for each value of an output's flattened prediction. Probabilities begin with "p_"."""
    count = math.prod(last.output.shape[1:])
    if encoding is not None and name in encoding.targets:
        transform, schema = encoding.targets[name], encoding.schema if name == OUTPUT else None
        if isinstance(transform, Labels):
            return [f"p_{label}" for label in transform.classes.tolist()]
        if loss.of(name, encoding).link == "sigmoid":
            return [f"p_{index}" for index in range(count)]
        if schema is not None and count == 1:
            return [schema.label]
        if schema is not None and count == len(schema.input_names):
            return schema.input_names  # A table has one target, so this restores a row.
    return [name] if count == 1 else [f"{name}_{index}" for index in range(count)]
