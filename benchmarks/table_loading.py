"""How long a large CSV file takes to load, and in how much memory, beside `pandas.read_csv`.

    python -m benchmarks.table_loading [--rows N] [--columns N] [--kind KIND]

A quarter, half and all of the rows are read, each time in a new process, and imports are not timed.
The status is 1 if a table takes over twice pandas' time, or grows faster than its size.
It needs a Unix.
"""

import argparse
import importlib
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

KINDS = ("plain", "commas", "dates", "gaps", "quoted", "regression", "whole")
BLOCK_ROWS = 10_000
MOST_TIME_OF_PANDAS = 2
MOST_GROWTH_PER_ROW = 1.25  # from the smallest table to the largest


def write_table(path: Path, rows: int, columns: int, kind: str) -> None:
    """One block of rows comes again and again, but with other first cells, so none is a copy."""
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
    import pandas

    from jarilo.data import read_table

    importlib.import_module("jarilo.data.tables.learning")
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if reader == "jarilo":
        read_table(path, validation=0.1, test=0.2)
    else:
        pandas.read_csv(path, **({"sep": ";", "decimal": ","} if kind == "commas" else {}))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, (peak - before) / unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--kind", choices=KINDS, default="plain")
    options, per_row = parser.parse_args(), []
    print("     rows   text |  read_table    | pandas.read_csv | ratio of times")
    with tempfile.TemporaryDirectory() as folder:
        for rows in (options.rows // 4, options.rows // 2, options.rows):
            write_table(path := Path(folder, "table.csv"), rows, options.columns, options.kind)
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                ours = pool.apply(measure, ("jarilo", path, options.kind))
                theirs = pool.apply(measure, ("pandas", path, options.kind))
            costs = " | ".join(
                f"{seconds:4.1f} s {peak:4.0f} MB" for seconds, peak in (ours, theirs)
            )
            ratio = ours[0] / theirs[0]
            print(f"{rows:9,} {path.stat().st_size / 1e6:3.0f} MB | {costs}  | {ratio:.2f}")
            per_row.append(np.divide(ours, rows))
    growth = per_row[-1] / per_row[0]
    print(
        "With four times the rows, each takes {:.2f} of the time and {:.2f} of the memory".format(
            *growth
        )
    )
    sys.exit(int(ratio > MOST_TIME_OF_PANDAS or growth.max() > MOST_GROWTH_PER_ROW))


if __name__ == "__main__":
    main()
