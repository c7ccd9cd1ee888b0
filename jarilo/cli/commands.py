"""Each command's summary and arguments. Nothing here imports numpy: --help answers at once."""

from argparse import ArgumentParser
from collections.abc import Callable

from jarilo.cli import flags
from jarilo.cli.samples import sample_names

BACKENDS = ("cuda", "ocl")
KERNEL_SHAPES = ("cpu", "gpu")
DEFAULT_SEEDS = 3


def _train(parser: ArgumentParser) -> None:
    _workflow(parser)
    flags.add_training(parser)
    parser.add_argument("--compress", metavar="SPEC", help="a codec, such as 'topk(0.01)', or none")
    parser.add_argument(
        "--seed", type=int, metavar="N", help="of the weights, the order and codecs"
    )
    parser.add_argument("--out", metavar="DIR", help="where snapshots and results are written")
    _snapshots(parser, "run")
    parser.add_argument(
        "--profile", action="store_true", default=None, help="time each unit and kernel"
    )


def _predict(parser: ArgumentParser) -> None:
    _model(parser)
    parser.add_argument(
        "input", metavar="INPUT", help="a CSV, NPY, NPZ or IDX file, an image, or a folder of them"
    )
    flags.add_backend(parser)
    parser.add_argument("--batch-size", type=int, metavar="N", help="the samples taken at a time")
    flags.add_no_fuse(parser)
    parser.add_argument(
        "--workflow", metavar="FILE", help="the file or sample that defines layers of your own"
    )


def _export(parser: ArgumentParser) -> None:
    _model(parser)
    parser.add_argument("file", metavar="FILE.onnx", help="the file to write")


def _report(parser: ArgumentParser) -> None:
    parser.add_argument("runs", metavar="DIR", nargs="+", help="a run's folder, or a comparison's")
    parser.add_argument("--out", metavar="FILE", default="report.html", help="default: report.html")


def _compare(parser: ArgumentParser) -> None:
    _workflow(parser)
    parser.add_argument(
        "--compress",
        action="append",
        required=True,
        dest="codecs",
        metavar="SPEC",
        help="a row of the table: none, 'topk(0.01)' or 'topk(0.01) with ef21'; repeat it",
    )
    flags.add_training(parser)
    parser.add_argument(
        "--seeds",
        type=int,
        default=DEFAULT_SEEDS,
        metavar="N",
        help="runs for each codec (%(default)s)",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="the first of them")
    parser.add_argument("--out", metavar="DIR", help="for the runs, the table and the plot")
    parser.add_argument("--plot", metavar="FILE", help="by default DIR/plot.png")
    _snapshots(parser, "comparison")


def _tune(parser: ArgumentParser) -> None:
    _workflow(parser, required=False)
    flags.add_backend(parser)
    parser.add_argument(
        "--batch-size", type=int, metavar="N", help="one worker's samples in a step"
    )
    parser.add_argument("--accumulate", type=int, metavar="K", help="as for train")
    parser.add_argument("--dtype", choices=("float32", "float64"))
    flags.add_no_fuse(parser)
    parser.add_argument(
        "--forget", action="store_true", help="drop all of the device's tuning; takes no WORKFLOW"
    )


def _devices(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--require",
        choices=BACKENDS,
        help="exit with status 1 unless a device of this backend works",
    )


def _check(parser: ArgumentParser) -> None:
    flags.add_backend(parser)
    parser.add_argument("--kernel-shape", choices=KERNEL_SHAPES, help="by default the device's own")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the cases whose names hold TEXT"
    )


def _graph(parser: ArgumentParser) -> None:
    _workflow(parser)
    parser.add_argument("--optimizer", choices=flags.OPTIMIZERS)
    parser.add_argument("--compress", metavar="SPEC", help="show the graph with this codec")
    flags.add_no_fuse(parser)
    parser.add_argument("--data-links", action="store_true", help="draw the data links too")


def _workflow(parser: ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "workflow",
        nargs=None if required else "?",
        metavar="WORKFLOW",
        help=f"a Python file, or one of {', '.join(sample_names())}",
    )
    parser.add_argument("--data", metavar="PATH", help="the workflow's data, such as a folder")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a keyword of the file's workflow function; may be repeated",
    )


def _model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a run's folder, or a model's file")


def _snapshots(parser: ArgumentParser, work: str) -> None:
    parser.add_argument("--snapshot-every", type=int, metavar="STEPS", help="as well as each epoch")
    parser.add_argument(
        "--resume", action="store_true", default=None, help=f"go on with the {work} in DIR"
    )


# A command's `run` is in the module of its name.
COMMANDS: dict[str, tuple[Callable[[ArgumentParser], None], str]] = {
    "train": (_train, "Train a workflow."),
    "predict": (_predict, "Print a trained model's predictions as CSV."),
    "export": (_export, "Write a trained model as an ONNX file."),
    "compare": (_compare, "Train under several codecs and seeds, for a table and a plot."),
    "report": (_report, "Write an HTML page that shows one run, or several together."),
    "tune": (_tune, "Find and remember the fastest kernels for a workflow on your device."),
    "devices": (_devices, "List each device, or why a backend is unusable and how to mend that."),
    "check": (_check, "Compare every unit with numpy on your own device."),
    "graph": (_graph, "Print a workflow's graph as Graphviz text."),
}
