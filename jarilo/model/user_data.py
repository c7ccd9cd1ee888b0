"""What users give to `fit`, `evaluate` and `predict`, as data sets and named columns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jarilo import validation as checked
from jarilo.data import Dataset, Split
from jarilo.data.dataset import Columns, as_columns, check_lengths, full_scale_of
from jarilo.data.files import is_frame
from jarilo.data.names import counted, listed
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.schema import Schema
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.model.matching import Sources, conform_inputs

# Samples that are held out: (inputs, targets), maybe with weights. Or the share of the training
# samples that is held out for that.
Held = tuple[Any, ...] | float | None


def as_dataset(
    inputs: Any,
    targets: Any,
    validation: Held,
    test: Held,
    own: Dataset | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    seed: int = 0,
    encoding: Preprocessing | None = None,
    width: int = 0,
) -> Dataset | None:
    """The data that were given to `fit`, or else the workflow's `own`.

    A frame is read for the model with this `encoding`, and this `width` of its input if known.
    """
    held = {"validation": validation, "test": test}
    shares: dict[str, Any] = {name: x for name, x in held.items() if isinstance(x, Real)}
    given = {name: x for name, x in held.items() if x is not None and name not in shares}
    if inputs is None or isinstance(inputs, Dataset):
        data = inputs or own
        if targets is not None or given or (shares and data is None):
            raise JariloTypeError("targets, validation and test go with arrays of inputs")
        if data is not None and sample_weight is not None:
            train = Split(data.train.named_inputs, data.train.named_targets or None, sample_weight)
            data = replace(data, train=train)
    else:
        schema = encoding.schema if encoding else _schema_of(inputs, targets, width)
        train = Split(_read_frame(inputs, schema), targets, sample_weight)
        others: dict[str, Any] = {name: _as_split(name, x, schema) for name, x in given.items()}
        data = Dataset(train, **others, full_scale=full_scale_of(train), schema=schema)
    return data.split(**shares, seed=seed) if data and shares else data


def batches(
    inputs: Any, sources: Sources, encoding: Preprocessing | None, check_scale: bool = True
) -> Iterator[Columns]:
    """The samples that were given to `predict`, with the net's names and shapes."""
    columns = as_columns("inputs", _read_frame(inputs, encoding.schema if encoding else None))
    columns = conform_inputs("the inputs", columns, sources)
    check_lengths(inputs=columns)
    if checked.switch("check_scale", check_scale) and encoding is not None:
        first = next(iter(columns.values()))
        encoding.check_scale("the inputs", first, first.shape[1:])
    yield columns


def _as_split(name: str, held: Held, schema: Schema | None) -> Split:
    if not isinstance(held, tuple | list) or len(held) not in (2, 3):
        raise JariloTypeError(
            f"{name} must be a pair: (inputs, targets), or (inputs, None); or a share, such as 0.1"
        )
    try:
        return Split(_read_frame(held[0], schema), *held[1:])
    except (JariloTypeError, JariloValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def _schema_of(inputs: Any, targets: Any, width: int) -> Schema | None:
    if not is_frame(inputs):
        return None
    from jarilo.data.tables.reading import infer_schema

    if isinstance(targets, Mapping):
        targets = next(iter(targets.values()), None)
    values, name = np.ravel(targets), getattr(targets, "name", None)
    are_amounts = values.dtype.kind in "iuf" and len(inputs) == len(values) < 2 * len(set(values))
    label = "output" if name is None or name in inputs.columns else str(name)
    schema = infer_schema(inputs, label, values.astype(float) if are_amounts else None, width)
    if width and len(names := schema.input_names) != width:
        raise JariloValueError(
            f"the net takes {counted(width, 'input')}, but the table gives {listed(names)}: "
            f"set input_shape to {len(names)}"
        )
    return schema


def _read_frame(inputs: Any, schema: Schema | None) -> Any:
    """A model that was trained on arrays knows no names, and takes a frame as an array."""
    if schema is None or not is_frame(inputs):
        return inputs
    from jarilo.data.tables.inputs import read_inputs

    return read_inputs(inputs, schema, len(schema.input_names))


def left_out(encoding: Preprocessing | None) -> str:
    """For the end of a model's summary."""
    if encoding is None or (schema := encoding.schema) is None:
        return ""
    used = {schema.label, *(column.name for column in schema.columns if not column.is_constant)}
    unused = [name for name in schema.names if name not in used]
    return f"\nColumns left out: {listed(unused)}" if unused else ""
