"""Reading new files with their targets, to evaluate a trained model on them."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jarilo.data import fashion
from jarilo.data.arrays import holds_arrays, read_arrays
from jarilo.data.dataset import Dataset, Split
from jarilo.data.files import as_path, first_bytes
from jarilo.data.folders import find_pictures, find_splits
from jarilo.data.lazy import subset
from jarilo.data.names import listed
from jarilo.data.new_samples import as_pictures
from jarilo.data.preprocessing import Preprocessing
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike

Shape = tuple[int, ...]


def read_labelled(
    path: PathLike, targets: PathLike | None, encoding: Preprocessing | None, input_shape: Shape
) -> Dataset:
    """A table, a file of arrays, or a folder of IDX files or of class folders.

    The `targets` of an NPY or IDX file are in a file of their own.
    """
    path, classes = as_path(path), encoding.classes if encoding else None
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir may raise)
    if not is_folder and holds_arrays(first_bytes(path)):
        return read_arrays(path, targets)
    if targets is not None:
        raise JariloValueError(f"{path} is no NPY or IDX file, and so holds its own targets")
    if not is_folder:
        return Dataset(_table(path, encoding, input_shape))
    if any(path.glob("*idx[13]-ubyte*")):
        data = fashion.fashion_mnist(path)
    else:
        data = Dataset(_images(path, encoding, input_shape), full_scale=255)
    return data if classes is not None or encoding is None else data.without_targets()


def _images(folder: Path, encoding: Preprocessing | None, input_shape: Shape) -> Split:
    found = find_splits(folder, find_pictures(folder))
    last = next(name for name in ("test", "validation", "train") if name in found)
    pictures, names = zip(*found[last], strict=True)
    inputs = as_pictures(folder, [x.path for x in pictures], encoding, input_shape).inputs
    classes = [] if encoding is None or encoding.classes is None else encoding.classes.tolist()
    spelt = {str(label): label for label in classes}
    return Split(inputs, [spelt.get(name, name) for name in names])


def _table(path: Path, encoding: Preprocessing | None, input_shape: Shape) -> Split:
    from jarilo.data.tables import inputs, labels, numbers, sources

    schema, classes = (encoding.schema, encoding.classes) if encoding else (None, None)
    hints: dict[str, Any] = (
        {"code_page": schema.encoding or "cp1252", "schema": schema} if schema else {}
    )
    table = sources.open_table(path, **hints)
    if schema is None:
        place, wanted = next(iter(labels.named_as_labels(table)), None), "label"
    else:
        place, wanted = table.find(schema.label), schema.label
        if not (table.has_header and schema.has_header) and len(table.names) == len(schema.names):
            place = schema.names.index(wanted)
    if place is None:
        raise table.error(f"it lacks the targets' column {wanted!r}, and has {listed(table.names)}")
    if classes is None:
        usual = schema.decimal if schema and table.separator == schema.separator else None
        values = numbers.read_numbers(table, [place], usual=usual)[0][place]
    else:
        values = labels.places_among(table, place, classes, bool(schema and schema.keep_case))
    rows, targets, _ = labels.read_targets(table, place, values, False)
    samples = inputs.read_inputs(path, schema, int(np.prod(input_shape)))
    return Split(
        subset(samples, rows), targets if classes is None else classes[targets.astype(int)]
    )
