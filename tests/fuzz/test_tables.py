"""CSV, JSON Lines and Parquet files."""

import io

import numpy as np
import pandas

from jarilo.data import read_table
from tests.fuzz.fuzzing import damaged, fuzz

ROWS = "x,day,c,y\n" + '1.5,2024-03-02,"a,b",u\n-2,25/03/2024,,v\n' * 3


def test_tables(tmp_path):
    frame, file = pandas.read_csv(io.StringIO(ROWS)), tmp_path / "table"
    forms = [
        *(frame.to_csv(sep=x, decimal=",").encode() for x in ",; "),
        frame.to_json(orient="records", lines=True).encode(),
        frame.to_parquet(),
    ]
    read_table(frame)  # The imports take memory.

    def trial(random, note):
        note(contents := damaged(random, random.choice(forms)))
        file.write_bytes(contents)
        data = read_table(file)
        assert data.train.inputs.shape[1:] == (len(data.schema.input_names),)
        assert np.isfinite(data.train.inputs).all()

    fuzz(trial, count=150)
