"""Print a trained model's predictions as CSV."""

import argparse
import io
import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.cli import flags, workflow_file
from jarilo.data import read_samples, write_csv
from jarilo.data.arrays import holds_arrays, read_array, read_named
from jarilo.data.dataset import INPUT, OUTPUT, Columns
from jarilo.data.files import as_path, first_bytes
from jarilo.data.lazy import Samples
from jarilo.data.transforms import Labels
from jarilo.devices import open_device
from jarilo.errors import JariloValueError
from jarilo.model import lengths, matching, prediction, texts, user_data
from jarilo.model.model import Model

_LARGEST_DEFAULT_BATCH = 512


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a run's folder, or a model's file")
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a table, an NPY, NPZ or IDX file, an image, or a folder of them",
    )
    flags.add(parser, "backend", "batch_size", "fuse")
    parser.add_argument("--workflow", metavar="FILE", help="the file that defines your own layers")


def run(options: argparse.Namespace) -> int:
    if options.batch_size is not None:
        validation.integer("--batch-size", options.batch_size)
    table = sys.stdout
    if isinstance(table, io.TextIOWrapper) and not table.isatty():
        # Whatever the locale, a file gets the labels as the user wrote them.
        table.reconfigure(encoding="utf-8", errors=table.errors)
    # What the user's code prints is no part of the table.
    with redirect_stdout(sys.stderr), workflow_file.loaded(options) as workflow:
        model, device = workflow.model, open_device(options.backend)
        inputs, names, name_column = _read(options.input, model)
        size = options.batch_size or model.rows_that_fit(_LARGEST_DEFAULT_BATCH)
        how = {"batch_size": size, "backend": device, "fuse": options.fuse is not False}
        header = [_header(model, name_column)]
        for start in range(0, max(len(names), 1), size):
            batch: Columns = {name: values[start : start + size] for name, values in inputs.items()}
            rows = _rows(model, batch, names[start : start + size], name_column, how)
            write_csv(table, [*header, *rows])  # A failure of the first batch prints nothing.
            header = []
    return 0


def _read(path: str, model: Model) -> tuple[Columns, Sequence[object], str]:
    """The inputs, a name for each sample, and the heading of those."""
    what = f"the inputs in {path}"
    if len(model.inputs) > 1:
        columns = next(
            user_data.batches(read_named(path, model.inputs), model.sources, model.encoding)
        )
        return columns, range(1, len(next(iter(columns.values()))) + 1), "row"
    for reader in texts.TextReader.for_each(model.sources).values():
        if reader.tokenizer is not None or reader.is_free:
            ids = _read_tokens(path, model, reader)
            return {INPUT: ids}, range(1, len(ids) + 1), "row"
    inputs, names, name_column = read_samples(path, model.encoding, model.input.shape)
    return matching.conform_inputs(what, {INPUT: inputs}, model.sources), names, name_column


def _read_tokens(path: str, model: Model, reader: texts.TextReader) -> Samples:
    """A file of ids, or of texts."""
    if any(layer.output_sequences() for layer in model.outputs.values()):
        raise JariloValueError(
            "this model gives a vector for each token, which makes no table: use jarilo generate "
            "or jarilo evaluate, or predict in Python"
        )
    if holds_arrays(first_bytes(as_path(path))):
        ids = read_array(as_path(path), "inputs")
    else:
        from jarilo.data import prose

        ids = reader.read(prose.texts_in(path, model.encoding.schema if model.encoding else None))
    if reader.is_free and any(len(x.output.shape) > 2 for x in model.outputs.values()):
        model.set_length(lengths.width_of(ids))  # The header has a column for each token.
    return ids


def _classes(model: Model) -> dict[str, NDArray[Any]]:
    """Those of the outputs that give labels."""
    targets = {} if model.encoding is None else model.encoding.targets
    return {name: x.classes for name, x in targets.items() if isinstance(x, Labels)}


def _positions(model: Model, name: str) -> int:
    """How many pixels or tokens of a sample get a label each, or 0 if the sample has just one."""
    count = math.prod(model.targets[name].shape) // len(_classes(model)[name])
    return count if count > 1 else 0


def _header(model: Model, name_column: str) -> Sequence[object]:
    header = []
    for name, layer in model.outputs.items():
        own = prediction.output_names(layer, model.encoding, model.loss, name)
        if name in _classes(model):
            own = [f"label_{place}" for place in range(_positions(model, name))] or ["label", *own]
        is_named = name == OUTPUT or own[0] in (name, f"{name}_0")
        header += own if is_named else [f"{name}_{x}" for x in own]
    return [name_column, *(f"predicted_{x}" if x == name_column else x for x in header)]


def _rows(
    model: Model, batch: Columns, names: Sequence[object], name_column: str, how: dict[str, Any]
) -> list[Sequence[object]]:
    with np.errstate(over="ignore", invalid="ignore"):
        # The scale is checked already, on all the samples: one batch may well be dark.
        results = model.predict(batch, **how, check_scale=False)
    columns: list[Any] = [names]
    classes = _classes(model)
    for name, values in (results if isinstance(results, dict) else {OUTPUT: results}).items():
        flat = values.reshape(len(values), math.prod(values.shape[1:]))
        if not (finite := np.isfinite(flat).all(1)).all():
            raise JariloValueError(
                f"the prediction for {name_column} {names[int(finite.argmin())]} is not "
                "finite: its values may be far beyond those that the model was trained on"
            )
        if name in classes and (positions := _positions(model, name)):
            labels = classes[name][values.argmax(model.targets[name].axis)]
            columns += labels.reshape(-1, positions).T.tolist()
        else:
            columns += [classes[name][flat.argmax(1)].tolist()] if name in classes else []
            columns += list(flat.T)
    return list(zip(*columns, strict=True))
