"""Trains unlike nets with each optimizer's default settings, and compares their test accuracy."""

import argparse
import statistics
from collections.abc import Sequence

from benchmarks.unlike_nets import HELD_OUT, TUNED_ON
from jarilo import open_device
from jarilo.units.updates import OPTIMIZERS

GROUPS = {"held-out": HELD_OUT, "tuned-on": TUNED_ON}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.optimizers", description=__doc__)
    parser.add_argument("--nets", choices=GROUPS, default="held-out")
    parser.add_argument("--optimizers", nargs="+", choices=OPTIMIZERS, default=["adamw", "lans"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="whose mean is shown")
    parser.add_argument("--backend")
    options = parser.parse_args(arguments)
    device = open_device(options.backend)
    _print_row("Net", "Batch", "Epochs", *options.optimizers)
    _print_row("---", *["--:"] * (2 + len(options.optimizers)))
    for name, trial in GROUPS[options.nets].items():
        means = (
            statistics.mean(
                trial.accuracy(optimizer=optimizer, seed=seed, backend=device)
                for seed in options.seeds
            )
            for optimizer in options.optimizers
        )
        _print_row(name, trial.batch_size, trial.epochs, *(f"{100 * x:.1f}" for x in means))


def _print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
