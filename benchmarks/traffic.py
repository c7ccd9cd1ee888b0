"""Counts the bytes that a worker sends in a step, in real MPI jobs, and projects them to more.

The gradients are random, in fashion_cnn's shapes. The projection is the least-squares fit of
a(n - 1)/n + b(n - 1) to the counts: a part that levels off, and a part for each peer, such as a
header. The headers of MPI and TCP are not counted.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence

import numpy as np

from jarilo import Array, Workflow, open_device
from jarilo.cluster import Group, job
from jarilo.cluster.launcher import mpiexec
from jarilo.units import GradientCompressor

SHAPES = [(32, 9), (32,), (64, 288), (64,), (256, 3136), (256,), (10, 256), (10,)]
ROWS = [
    ("none", "allreduce"),
    ("fp16", "sharded"),
    ("powersgd(4)", "allreduce"),
    ("topk(0.01)", "allgather"),
    ("topk(0.01)", "sharded"),
    ("uniform(4)", "allgather"),
    ("uniform(4)", "sharded"),
]
PROJECTED = (64, 1024)


def busiest_ranks_bytes(group: Group, codec: str, collective: str) -> int:
    random = np.random.default_rng(group.rank)
    unit = GradientCompressor(Workflow(), codec=codec, group=group, collective=collective)
    unit.gradients = [Array(random.standard_normal(shape, np.float32)) for shape in SHAPES]
    unit.initialize(open_device("numpy"))
    before = group.bytes_sent
    unit.run()
    return max(group.share(group.bytes_sent - before))


def project(ranks: Sequence[int], counts: Sequence[int], wanted: Sequence[int]) -> list[float]:
    def terms(sizes: Sequence[int]) -> list[list[float]]:
        return [[(size - 1) / size, size - 1] for size in sizes]

    level, per_peer = np.linalg.lstsq(terms(ranks), counts, rcond=None)[0]
    return (np.array(terms(wanted)) @ [level, max(per_peer, 0)]).tolist()


def measure(ranks: int) -> list[int]:
    command = [mpiexec(), "-n", str(ranks), sys.executable, "-m", __spec__.name, "--as-rank"]
    return json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3, 4, 8], metavar="N")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.as_rank:
        group = job.join()
        counts = [busiest_ranks_bytes(group, *row) for row in ROWS]
        if group.rank == 0:
            print(json.dumps(counts))
        return
    if len(set(options.ranks)) < 2 or min(options.ranks) < 2:
        parser.error("a projection takes two or more sizes, each of at least 2 ranks")
    head = [*map(str, options.ranks), *(f"{size:,} (projected)" for size in PROJECTED)]
    print(f"| Codec | Collective | {' | '.join(head)} |\n|---|---|{'--:|' * len(head)}")
    for row, *counts in zip(ROWS, *map(measure, options.ranks), strict=True):
        kilobytes = np.array([*counts, *project(options.ranks, counts, PROJECTED)]) / 1000
        print(f"| `{row[0]}` | {row[1]} | {' | '.join(f'{size:,.1f}' for size in kilobytes)} |")
    print("\nkB that the busiest worker sends in a step, by the number of workers.")


if __name__ == "__main__":
    main()
