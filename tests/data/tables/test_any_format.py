"""Random tables, written in every format and dialect, read back with the same values."""

import csv
import gzip
import io
import json
from datetime import datetime, timedelta

import numpy as np
import pandas
import pyarrow
import pytest

from jarilo.data import read_table
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.tables.inputs import read_inputs

WORDS = ["NA", "None", "Köln", "a,b", "c; d", '5" disk', "two\nlines", "#1", "x|y", "€", "it's"]
NAMES = ["size", "Größe", "a,b", "net weight", "x;y", "rate (%)", 'the "best"', "q"]
DATES = ["%Y-%m-%d %H:%M", "%Y/%m/%dT%H:%M:%S", "%d.%m.%Y %H:%M", "%b %d, %Y %I:%M %p"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
EPOCH = datetime(1970, 1, 1)


def pick(random, options):
    return options[random.integers(len(options))]


def random_columns(random):
    """With None for a gap. The first is of fractions, which show the decimal mark."""
    rows, columns = pick(random, [12, 40, 260]), {}
    makers = [
        lambda: float(random.normal() * 10.0 ** random.integers(-6, 9)),
        lambda: int(random.integers(-(10**9), 10**9)),
        lambda: pick(random, WORDS[:9] if rows % 3 else WORDS[2:]),
        lambda: EPOCH + timedelta(minutes=int(random.integers(-(10**7), 10**8))),
    ]
    for name in random.permutation(NAMES)[: random.integers(1, 6)].tolist():
        make = pick(random, makers) if columns else makers[0]
        columns[name] = [
            None if row > 1 and random.random() < 0.1 else make() for row in range(rows)
        ]
    return columns | {"y": WORDS[:3] + [pick(random, WORDS) for _ in range(rows - 3)]}


def as_csv(random, columns):
    separator, mark, dates = pick(random, ",;\t| "), pick(random, ".,"), pick(random, DATES)
    quoting = pick(random, [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    end, gap = (
        pick(random, ["\n", "\r\n", "\r"]),
        pick(random, ["", "?", "#N/A"][separator == " " :]),
    )

    def spelt(x):
        if isinstance(x, datetime):
            return x.strftime(dates)
        return gap if x is None else repr(x).replace(".", mark) if isinstance(x, float) else x

    text = io.StringIO()
    text.write(pick(random, ["", "", f"Measurements{end}{end}", f"sep={separator}{end}"]))
    for row in [list(columns), *zip(*columns.values(), strict=True)]:
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow(map(spelt, row))
        text.write(line.getvalue().removesuffix("\r\n") + end)
        text.write(pick(random, [""] * 20 + [end, f" {end}", separator * 3 + end]))
    return text.getvalue().encode(pick(random, ENCODINGS))


def as_json_lines(random, columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if random.random() < 0.5:
        rows = [{key: x for key, x in row.items() if x is not None} for row in rows]
    lines = [json.dumps(row, default=str, ensure_ascii=random.random() < 0.5) for row in rows]
    return pick(random, ["\n", "\r\n"]).join(lines).encode(pick(random, ENCODINGS[:3]))


def as_frame(random, columns):
    frame = pandas.DataFrame(columns, index=random.permutation(len(columns["y"])))
    return pick(random, [frame, frame.convert_dtypes(), frame.astype({"y": "category"})])


FORMATS = {
    "csv": as_csv,
    "json lines": as_json_lines,
    "parquet": lambda random, columns: as_frame(random, columns).to_parquet(),
    "pandas": as_frame,
    "arrow": lambda _, columns: pyarrow.table(columns),
}


def written(random, form, columns, saved):
    source = FORMATS[form](random, columns)
    if not isinstance(source, bytes):
        return source
    return saved(gzip.compress(source, 1) if random.random() < 0.2 else source, "table")


def expected_inputs(columns):
    inputs = {}
    for name, cells in list(columns.items())[:-1]:
        if isinstance(cells[0], str):
            inputs |= {f"{name}={x or ''}": [cell == x for cell in cells] for x in set(cells)}
            continue
        values = [(x - EPOCH).total_seconds() if isinstance(x, datetime) else x for x in cells]
        median = np.median([x for x in values if x is not None])
        inputs[name] = [median if x is None else x for x in values]
    return inputs


@pytest.mark.parametrize(("form", "tables"), [*dict(dict.fromkeys(FORMATS, 12), csv=80).items()])
def test_a_table_reads_back_and_then_serves_a_model_in_any_other_format(saved, form, tables):
    for seed in range(tables):
        random = np.random.default_rng(seed)
        columns = random_columns(random)
        print("seed", seed)
        data = read_table(written(random, form, columns, saved))
        inputs = data.train.inputs
        found = dict(zip(data.schema.input_names, inputs.T.tolist(), strict=True))
        assert found == expected_inputs(columns), seed
        assert data.train.targets.tolist() == columns["y"], seed

        shuffled = {name: columns[name] for name in random.permutation([*columns]).tolist()}
        other = written(random, pick(random, [*FORMATS]), shuffled, saved)
        encoding = Preprocessing.from_state(
            json.loads(json.dumps(Preprocessing.of(data).state(), default=list))
        )
        assert read_inputs(other, encoding.schema, 0).tolist() == inputs.tolist(), seed
