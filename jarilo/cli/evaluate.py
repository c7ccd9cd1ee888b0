"""Print a trained model's loss and metrics on some data, as JSON."""

import argparse
import json
import math
import sys
from contextlib import redirect_stdout

from jarilo.cli import flags, workflow_file
from jarilo.data.labelled import read_labelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a run's folder, or a model's file")
    what = "a table, an NPZ file, or a folder of class folders or of IDX files"
    parser.add_argument("data", metavar="DATA", help=f"{what}; of several splits, the last counts")
    parser.add_argument("--targets", metavar="FILE", help="those of an NPY or IDX file of inputs")
    flags.add(parser, "metrics", "backend", "batch_size", "fuse")
    parser.add_argument("--workflow", metavar="FILE", help="the file with your own layers or loss")


def run(options: argparse.Namespace) -> int:
    # What the user's code prints is no part of the JSON.
    with redirect_stdout(sys.stderr), workflow_file.loaded(options) as model:
        shapes = {name: source.shape for name, source in model.inputs.items()}
        data = read_labelled(
            options.data, options.targets, model.encoding, shapes, [*model.outputs]
        )
        scores = model.evaluate(data, **flags.given_settings(options))
    print(json.dumps({name: x if math.isfinite(x) else None for name, x in scores.items()}))
    return 0
