"""Reading new files with their targets, to evaluate a trained model on them."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data import fashion
from jarilo.data.arrays import holds_arrays, read_arrays, read_named
from jarilo.data.dataset import INPUT, OUTPUT, Dataset, Split, full_scale_of
from jarilo.data.files import as_path, first_bytes
from jarilo.data.folders import find_pictures, find_splits
from jarilo.data.lazy import subset
from jarilo.data.names import listed
from jarilo.data.new_samples import as_pictures
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.schema import Schema
from jarilo.data.transforms import Labels, Transform
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike

if TYPE_CHECKING:
    from jarilo.data.tables.table import Table

Shape = tuple[int, ...]


def read_labelled(
    path: PathLike,
    targets: PathLike | None,
    encoding: Preprocessing | None,
    inputs: Mapping[str, Shape],
    outputs: Sequence[str],
) -> Dataset:
    """A table, a file of arrays, or a folder of IDX files or of class folders.

    The `targets` of an NPY or IDX file are in a file of their own. Several `inputs` or `outputs`
    are found by their names: among an NPZ file's arrays, or for outputs among a table's columns.
    """
    path, classes = as_path(path), encoding.classes if encoding else None
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir may raise)
    is_arrays = not is_folder and holds_arrays(first_bytes(path))
    if len(inputs) > 1 or (len(outputs) > 1 and (is_folder or is_arrays)):
        if targets is not None:
            raise JariloValueError(f"for several inputs or outputs, {path} must hold the targets")
        return _named_arrays(path, inputs, outputs)
    if is_arrays:
        return read_arrays(path, targets)
    if targets is not None:
        raise JariloValueError(f"{path} is no NPY or IDX file, and so holds its own targets")
    (input_shape,) = inputs.values()
    if not is_folder:
        return Dataset(_table(path, encoding, input_shape, outputs))
    if any(path.glob("*idx[13]-ubyte*")):
        data = fashion.fashion_mnist(path)
    else:
        data = Dataset(_images(path, encoding, input_shape), full_scale=255)
    return data if classes is not None or encoding is None else data.without_targets()


def _named_arrays(path: Path, inputs: Collection[str], outputs: Collection[str]) -> Dataset:
    keys = {name: {INPUT: "x", OUTPUT: "y"}.get(name, name) for name in (*inputs, *outputs)}
    arrays = read_named(path, keys.values())
    split = Split({x: arrays[keys[x]] for x in inputs}, {x: arrays[keys[x]] for x in outputs})
    return Dataset(split, full_scale=full_scale_of(split))


def _images(folder: Path, encoding: Preprocessing | None, input_shape: Shape) -> Split:
    found = find_splits(folder, find_pictures(folder))
    last = next(name for name in ("test", "validation", "train") if name in found)
    pictures, names = zip(*found[last], strict=True)
    inputs = as_pictures(folder, [x.path for x in pictures], encoding, input_shape).inputs
    classes = [] if encoding is None or encoding.classes is None else encoding.classes.tolist()
    spelt = {str(label): label for label in classes}
    return Split(inputs, [spelt.get(name, name) for name in names])


def _table(
    path: Path, encoding: Preprocessing | None, input_shape: Shape, outputs: Sequence[str]
) -> Split:
    from jarilo.data.tables import inputs, sources

    schema, transforms = (encoding.schema, encoding.targets) if encoding else (None, {})
    hints: dict[str, Any] = (
        {"code_page": schema.encoding or "cp1252", "schema": schema} if schema else {}
    )
    table, found = sources.open_table(path, **hints), {}
    for name in outputs:
        place = _place_of_targets(table, schema, name if len(outputs) > 1 else None)
        found[name] = _targets(table, place, schema, transforms.get(name))
    kept = reduce(np.intersect1d, (rows for rows, _ in found.values()))
    samples = inputs.read_inputs(path, schema, int(np.prod(input_shape)))
    targets = {name: values[np.isin(rows, kept)] for name, (rows, values) in found.items()}
    return Split(subset(samples, kept), targets)


def _place_of_targets(table: "Table", schema: Schema | None, name: str | None) -> int:
    """The column of this `name`, or else that which training has learnt."""
    from jarilo.data.tables.labels import named_as_labels

    if name is not None:
        place = table.find(name)
    elif schema is None:
        place, name = next(iter(named_as_labels(table)), None), "label"
    else:
        place, name = table.find(schema.label), schema.label
        if not (table.has_header and schema.has_header) and len(table.names) == len(schema.names):
            place = schema.names.index(name)
    if place is None:
        raise table.error(f"it lacks the targets' column {name!r}, and has {listed(table.names)}")
    return place


def _targets(
    table: "Table", place: int, schema: Schema | None, transform: Transform | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The rows that have a target, and those targets."""
    from jarilo.data.tables import labels, numbers

    if not isinstance(transform, Labels):
        usual = schema.decimal if schema and table.separator == schema.separator else None
        values = numbers.read_numbers(table, [place], usual=usual)[0][place]
        return labels.read_targets(table, place, values, False)[:2]
    classes = transform.classes
    if transform.ignore is not None and classes.dtype.kind != "U":
        classes = np.append(classes, transform.ignore)
    places = labels.places_among(table, place, classes, bool(schema and schema.keep_case))
    rows, places, _ = labels.read_targets(table, place, places, False)
    return rows, classes[places.astype(int)]
