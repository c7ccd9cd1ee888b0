"""What several commands share: the backend's flag, and the flags that are training settings."""

import argparse
from typing import Any

# Spelt out, since their homes import numpy. A test compares them.
OPTIMIZERS = ("sgd", "adamw", "lamb", "lans")
FEEDBACKS = ("auto", "none", "ef", "ef21", "diana")
COLLECTIVES = ("auto", "allreduce", "allgather", "sharded")
COMPRESSOR_OPTIONS = ("scope", "dense_steps", "dense_below")

_SETTINGS = (
    *("backend", "epochs", "steps", "batch_size", "optimizer", "lr", "compress", "feedback"),
    *("workers", "dtype", "seed", "out", "snapshot_every", "resume", "accumulate", "max_grad_norm"),
    *("collective", "deadline", "profile", "tensorboard", "fuse", *COMPRESSOR_OPTIONS),
)


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        metavar="B",
        help="auto, numpy, ocl[:PLATFORM:DEVICE] or cuda[:N]; by default $JARILO_BACKEND or auto",
    )


def add_training(parser: argparse.ArgumentParser) -> None:
    """The flags that mean the same to `train` and to `compare`."""
    add_backend(parser)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=int, metavar="N", help="the length of the run")
    length.add_argument("--steps", type=int, metavar="N", help="the same, in training steps")
    parser.add_argument("--batch-size", type=int, metavar="N", help="the samples in a step")
    parser.add_argument(
        "--accumulate", type=int, metavar="K", help="take each batch in K parts, to save memory"
    )
    parser.add_argument("--optimizer", choices=OPTIMIZERS)
    parser.add_argument("--lr", type=float, metavar="X", help="the peak learning rate")
    parser.add_argument(
        "--max-grad-norm", type=float, metavar="X", help="clip the length of the whole gradient"
    )
    parser.add_argument("--feedback", choices=FEEDBACKS, help="auto is ef for a biased codec")
    parser.add_argument("--scope", choices=("tensor", "model"), help="what a codec works on")
    parser.add_argument("--dense-steps", type=int, metavar="N", help="compress only after N steps")
    parser.add_argument(
        "--dense-below", type=int, metavar="N", help="keep tensors of fewer values dense"
    )
    parser.add_argument(
        "--workers", type=int, metavar="N", help="ranks on this machine; mpiexec and srun need none"
    )
    parser.add_argument("--collective", choices=COLLECTIVES, help="how workers sum their gradients")
    parser.add_argument(
        "--deadline", type=float, metavar="SECONDS", help="for which a worker may be silent"
    )
    parser.add_argument("--dtype", choices=("float32", "float64"))
    parser.add_argument(
        "--tensorboard", action="store_true", default=None, help="log scalars beside the snapshots"
    )
    add_no_fuse(parser)


def add_no_fuse(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-fuse",
        dest="fuse",
        action="store_false",
        default=None,
        help="let each unit do its own work, into Arrays of its own",
    )


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in _SETTINGS if (value := vars(options).get(name)) is not None}
