"""Print a trained model's predictions as CSV."""

import argparse
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout

import numpy as np

from jarilo import validation
from jarilo.cli import flags, workflow_file
from jarilo.data import read_samples, write_csv
from jarilo.data.new_samples import NamedSamples
from jarilo.devices import Device, open_device
from jarilo.errors import JariloValueError
from jarilo.model import matching, prediction
from jarilo.workflows import StandardWorkflow

_LARGEST_DEFAULT_BATCH = 512


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a run's folder, or a model's file")
    parser.add_argument(
        "input", metavar="INPUT", help="a CSV, NPY, NPZ or IDX file, an image, or a folder of them"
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
    with redirect_stdout(sys.stderr), workflow_file.loaded(options) as model:
        device = open_device(options.backend)
        samples = read_samples(options.input, model.encoding, model.input.shape)
        inputs = matching.shaped(
            f"the inputs in {options.input}", samples.inputs, model.input.shape
        )
        size = options.batch_size or model.model.rows_that_fit(_LARGEST_DEFAULT_BATCH)
        header = [_header(model, samples.name_column)]
        for rows in _batches(model, samples._replace(inputs=inputs), device, size, options.fuse):
            write_csv(table, [*header, *rows])  # A failure of the first batch prints nothing.
            header = []
    return 0


def _header(model: StandardWorkflow, name_column: str) -> Sequence[object]:
    names = prediction.output_names(model.layers[-1], model.encoding, model.model.loss)
    names = [f"predicted_{name}" if name == name_column else name for name in names]
    return [name_column, *["label"] * (model.classes is not None), *names]


def _batches(
    model: StandardWorkflow, samples: NamedSamples, device: Device, size: int, fuse: bool | None
) -> Iterator[list[Sequence[object]]]:
    """The rows of the table, a batch at a time. Without samples, there is one empty batch."""
    for start in range(0, max(len(samples.inputs), 1), size):
        names, inputs = samples.names[start : start + size], samples.inputs[start : start + size]
        with np.errstate(over="ignore", invalid="ignore"):
            # The scale is checked already, on all the samples: one batch may well be dark.
            results = model.predict(
                inputs, batch_size=size, backend=device, fuse=fuse, check_scale=False
            )
        results = results.reshape(len(results), np.prod(results.shape[1:], dtype=int))
        if not (finite := np.isfinite(results).all(1)).all():
            raise JariloValueError(
                f"the prediction for {samples.name_column} {names[int(finite.argmin())]} is not "
                "finite: its values may be far beyond those that the model was trained on"
            )
        labels = [] if model.classes is None else [model.classes[results.argmax(1)].tolist()]
        yield list(zip(names, *labels, *results.T, strict=True))
