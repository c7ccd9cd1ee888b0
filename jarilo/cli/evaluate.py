"""Print a trained model's loss and metrics on some data, as JSON."""

import argparse
import json
import math
import sys
from contextlib import redirect_stdout
from pathlib import Path

from jarilo.cli import flags, workflow_file
from jarilo.data import Dataset, Split, read_corpus
from jarilo.data.arrays import holds_arrays
from jarilo.data.files import as_path, first_bytes
from jarilo.data.labelled import read_labelled
from jarilo.data.tokens import Tokens
from jarilo.errors import JariloValueError
from jarilo.model.model import Model
from jarilo.model.texts import TextReader


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a run's folder, or a model's file")
    what = "a table, a text, an NPZ file, or a folder of class folders or of IDX files"
    parser.add_argument("data", metavar="DATA", help=f"{what}; of several splits, the last counts")
    parser.add_argument("--targets", metavar="FILE", help="those of an NPY or IDX file of inputs")
    flags.add(parser, "metrics", "backend", "batch_size", "fuse")
    parser.add_argument("--workflow", metavar="FILE", help="the file with your own layers or loss")


def run(options: argparse.Namespace) -> int:
    # What the user's code prints is no part of the JSON.
    with redirect_stdout(sys.stderr), workflow_file.loaded(options) as model:
        shapes = {name: source.shape for name, source in model.inputs.items()}
        data = _read_texts(as_path(options.data), model.model) or read_labelled(
            options.data, options.targets, model.encoding, shapes, [*model.outputs]
        )
        scores = model.evaluate(data, **flags.given_settings(options))
    print(json.dumps({name: x if math.isfinite(x) else None for name, x in scores.items()}))
    return 0


def _read_texts(path: Path, model: Model) -> Dataset | None:
    """For a model that takes texts: a corpus if it is a language model, and otherwise a table."""
    readers, tokenizer = [*TextReader.for_each(model.sources).values()], model.tokenizer
    if tokenizer is None or not len(readers) == len(model.inputs) == len(model.outputs) == 1:
        return None
    if not path.is_dir() and holds_arrays(first_bytes(path)):
        return None
    if any(layer.output_sequences() for layer in model.outputs.values()):
        data = read_corpus(path, tokenizer, test=0)
        if isinstance(data.train.inputs, Tokens):
            data.train.inputs.warn_of_cuts()
        return data
    if (classes := model.classes) is None:
        raise JariloValueError("the model has learnt no classes to score a table of texts by")
    from jarilo.data import prose

    schema = model.encoding.schema if model.encoding else None
    texts, labels = prose.labelled_texts_in(path, schema, classes)
    return Dataset(Split(readers[0].read(texts), labels))
