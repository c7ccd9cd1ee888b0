"""How long a large CSV file takes to load, and in how much memory.

    python -m benchmarks.table_loading [--rows N] [--columns N] [--kind KIND]

The file is read in a process of its own, whose peak includes Python and numpy. It needs a Unix.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from jarilo.data import read_table

KINDS = ("plain", "commas", "gaps", "quoted", "regression")
DISTINCT_ROWS = 10_000


def write_table(path: Path, rows: int, columns: int, kind: str) -> None:
    random = np.random.default_rng(0)
    cells = np.char.mod("%.6g", random.normal(size=(DISTINCT_ROWS, columns)))
    if kind == "gaps":
        cells[random.random(cells.shape) < 0.01] = ""
    if kind != "regression":
        cells[:, -1] = random.choice(["red wine", "white wine"], DISTINCT_ROWS)
    if kind == "quoted":
        cells = np.char.mod('"%s"', cells)
    lines = [",".join(row) + "\n" for row in [[f"x{n}" for n in range(columns)], *cells.tolist()]]
    if kind == "commas":
        lines = [line.replace(",", ";").replace(".", ",") for line in lines]
    with path.open("w", encoding="utf-8") as file:
        file.write(lines[0])
        for start in range(0, rows, DISTINCT_ROWS):
            file.writelines(lines[1 : 1 + rows - start])


def measure(path: Path, values: int) -> None:
    wall, processor = time.perf_counter(), time.process_time()
    read_table(path, validation=0.1, test=0.2)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"{path.stat().st_size / 1e6:.0f} MB of text in {wall:.1f} s ({processor:.1f} s of CPU)")
    print(f"peak memory {peak / 1e6:.0f} MB: {peak / (4 * values):.2f} times the values in float32")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--kind", choices=KINDS, default="plain")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        write_table(path, options.rows, options.columns, options.kind)
        reader = multiprocessing.get_context("spawn").Process(
            target=measure, args=(path, options.rows * options.columns)
        )
        reader.start()
        reader.join()
    sys.exit(reader.exitcode)


if __name__ == "__main__":
    main()
