"""Times Jarilo on OpenCL and PyTorch in turns, on all cores of a Linux machine."""

import argparse
import os
import statistics
import sys
from collections.abc import Sequence

from benchmarks import machine
from benchmarks.slow_link import __main__ as slow_link
from benchmarks.training_step import command, race, text_jobs
from benchmarks.training_step.contender import ON_NUMPY, OURS, WORK, peers_for

PARTS = (*WORK, "start", "memory", "link")


def time_steps(nets: Sequence[str], options: argparse.Namespace) -> None:
    _print_row(race.HEADS)
    _print_row(("---", "--:", "--:", "---", "--:", "--:", "--:"))
    for net in nets:
        if net == "minilm" and text_jobs.TEXTS not in os.environ:
            print(f"{net} is left out, since {text_jobs.TEXTS} names no table", file=sys.stderr)
            continue
        peers = [x for x in peers_for(net) if not (options.no_compile and x == "compiled")]
        names = [OURS, *peers, *[ON_NUMPY] * (net == "fashion_cnn")]
        records = race.race(
            net, names, options.rounds, options.steps or WORK[net].steps, options.precision
        )
        for name, record in records.items():
            times = " ".join(f"{ms:.4g}" for ms in record.times)
            print(f"{net}, {name}: {record.peak:.0f} MB; ms {times}", file=sys.stderr)
        for row in race.rows(net, records):
            _print_row(row)


def time_link(options: argparse.Namespace) -> None:
    if os.geteuid():
        print("\nThe slow link is left out, since only root can make one.")
        return
    contenders = ["--codecs", "topk(0.01)", "--hooks", "PowerSGD"]
    slow_link.main(["--megabits", "100", *contenders, *["--no-compile"] * options.no_compile])
    slow_link.main(["--megabits", "100", "--accuracy"])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training_step", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument(
        "--precision",
        choices=("float32", "bfloat16"),
        default="float32",
        help="of the steps; PyTorch then uses autocast",
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--steps", type=int, help="in a round; by default a few seconds' worth")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    options = parser.parse_args(arguments)
    print(f"{machine.description()}\n", flush=True)
    if nets := [part for part in options.only if part in WORK]:
        time_steps(nets, options)
    if "start" in options.only:
        cold, *warm = command.seconds_to_first_step()
        spread = f"{statistics.median(warm):.2f} s ({min(warm):.2f} to {max(warm):.2f})"
        print(f"\nTo the first step: {cold:.1f} s with a cold cache, {spread} with a warm one")
    if "memory" in options.only:
        peaks = ", ".join(f"{peak:.0f}" for peak in command.megabytes_by_epoch())
        print(f"\nPeak MB of fashion_cnn after each epoch: {peaks}", flush=True)
    if "link" in options.only:
        time_link(options)


def _print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
