"""Tables in memory, given to `fit` and `predict`: their columns go by name, as a file's do."""

from dataclasses import replace
from typing import Any

import numpy as np

from jarilo.data import Dataset
from jarilo.data.names import counted, listed
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.schema import Schema
from jarilo.data.tables import is_frame
from jarilo.errors import JariloValueError


def schema_for(
    inputs: Any, targets: Any, encoding: Preprocessing | None, width: int
) -> Schema | None:
    """That of the model, or for its first fit the one that a frame shows."""
    if encoding is not None or not is_frame(inputs):
        return encoding.schema if encoding else None
    from jarilo.data.tables.learning import learn_frame

    values, name = np.ravel(targets), getattr(targets, "name", None)
    are_amounts = values.dtype.kind in "iuf" and len(inputs) == len(values) < 2 * len(set(values))
    label = "output" if name is None or name in inputs.columns else str(name)
    schema = learn_frame(inputs, label, values.astype(float) if are_amounts else None, width)
    if width and len(names := schema.input_names) != width:
        raise JariloValueError(
            f"the net takes {counted(width, 'input')}, but the table gives {listed(names)}: "
            f"set input_shape to {len(names)}"
        )
    return schema


def as_inputs(inputs: Any, schema: Schema | None) -> Any:
    """A model that has learnt from arrays knows no names, and takes a frame as an array."""
    if schema is None or not is_frame(inputs):
        return inputs
    from jarilo.data.tables.inputs import read_inputs

    return read_inputs(inputs, schema, len(schema.input_names))


def after_learning(encoding: Preprocessing, data: Dataset) -> Preprocessing:
    """A column that was constant in the first fit counts once a later table varies it."""
    if encoding.schema is None or data.schema is None:
        return encoding
    varied = {column.name for column in data.schema.columns if not column.is_constant}
    columns = (
        replace(x, is_constant=False) if x.name in varied else x for x in encoding.schema.columns
    )
    return replace(encoding, schema=replace(encoding.schema, columns=tuple(columns)))


def left_out(encoding: Preprocessing | None) -> str:
    """For the end of a model's summary."""
    if encoding is None or (schema := encoding.schema) is None:
        return ""
    used = {schema.label, *(column.name for column in schema.columns if not column.is_constant)}
    unused = [name for name in schema.names if name not in used]
    return f"\nColumns left out: {listed(unused)}" if unused else ""
