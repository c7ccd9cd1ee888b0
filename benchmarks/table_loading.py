"""How long a large CSV file takes to load, and in how much memory, beside `pandas.read_csv`.

    python -m benchmarks.table_loading [--rows N] [--columns N] [--kind KIND]

A quarter of the rows are read, and then all: by `read_table`, by that with splits, and by pandas.
They take turns, each time in a new process. The best time counts, without imports, since a virtual
machine is slow to give out new memory. The status is 1 if loading takes over twice pandas' time, or
if a cost grows faster than the table. It needs a Unix.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas

from jarilo.data import read_table

KINDS = ("plain", "commas", "dates", "gaps", "quoted", "regression", "whole")
READERS = ("read_table", "with splits", "pandas.read_csv")
BLOCK_ROWS = 10_000
REPEATS = 3
MOST_TIME_OF_PANDAS = 2
MOST_GROWTH_PER_ROW = 1.25  # from the smallest table to the largest


def write_table(path: Path, rows: int, columns: int, kind: str) -> None:
    """One block of rows comes again and again, but with other first cells, so few are copies."""
    random = np.random.default_rng(0)
    form, scale = ("%d", 1000) if kind == "whole" else ('"%.6g"' if kind == "quoted" else "%.6g", 1)
    cells = np.char.mod(form, scale * random.normal(size=(BLOCK_ROWS, columns - 1))).astype(object)
    if kind == "gaps":
        cells[random.random(cells.shape) < 0.01] = ""
    if kind == "dates":
        cells[:, 0] = random.integers(0, 2 * 10**9, BLOCK_ROWS).astype("datetime64[s]").astype(str)
    if kind != "regression":
        cells[:, -1] = random.choice(["red wine", "white wine"], BLOCK_ROWS)
    ends = [",".join(row) for row in cells]
    marks = str.maketrans(",.", ";," if kind == "commas" else ",.")
    with path.open("w", encoding="utf-8") as file:
        file.write(",".join(f"x{n}" for n in range(columns)).translate(marks) + "\n")
        for start in range(0, rows, BLOCK_ROWS):
            firsts = (scale * random.normal(size=min(rows - start, BLOCK_ROWS))).tolist()
            lines = (f"{form % first},{end}\n" for first, end in zip(firsts, ends, strict=False))
            file.write("".join(lines).translate(marks))


def measure(reader: str, path: Path, kind: str) -> tuple[float, float]:
    """The seconds, and the megabytes by which the process's peak grows."""
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if reader == "pandas.read_csv":
        pandas.read_csv(path, **({"sep": ";", "decimal": ","} if kind == "commas" else {}))
    else:
        read_table(path, **({"validation": 0.1, "test": 0.2} if reader == "with splits" else {}))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, (peak - before) / unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--kind", choices=KINDS, default="plain")
    options, per_row = parser.parse_args(), []
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["pandas", "jarilo.data.tables.reading"])
    with tempfile.TemporaryDirectory() as folder, processes.Pool(1, maxtasksperchild=1) as pool:
        for rows in (options.rows // 4, options.rows):
            write_table(path := Path(folder, "table.csv"), rows, options.columns, options.kind)
            turns = [(reader, path, options.kind) for reader in READERS * REPEATS]
            costs = np.reshape(pool.starmap(measure, turns, 1), (REPEATS, -1, 2)).min(0)
            ratios = costs[:, 0] / costs[-1, 0]
            print(f"{rows:,} rows, {path.stat().st_size / 1e6:.0f} MB of text")
            for reader, (seconds, peak), ratio in zip(READERS, costs, ratios, strict=True):
                print(f"  {reader:16} {seconds:5.2f} s {peak:5.0f} MB {ratio:5.2f} of pandas' time")
            per_row.append(costs[:-1] / rows)
    times, memory = (per_row[1] / per_row[0]).max(0)
    print(f"In the larger table, a row takes {times:.2f} of the time, {memory:.2f} of the memory")
    sys.exit(int(ratios.max() > MOST_TIME_OF_PANDAS or max(times, memory) > MOST_GROWTH_PER_ROW))


if __name__ == "__main__":
    main()
