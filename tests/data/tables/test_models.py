"""Models of tables: from frames and files to predictions."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pyarrow
import pytest

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.cli import main
from jarilo.data import read_table
from jarilo.units import All2All

RANDOM = np.random.default_rng(0)
FRAME = pandas.DataFrame(RANDOM.normal(size=(200, 3)), columns=["a", "b", "c"])
SIGNS = pandas.Series(np.where(FRAME["a"] > 0, "plus", "minus"), name="y")
RELEASED = Path(__file__).with_name("released")


def net(inputs, outputs):
    wf = StandardWorkflow(input_shape=inputs, epochs=30, batch_size=20, progress=False)
    All2All(wf, outputs=outputs)(wf.input)
    return wf


def fitted(inputs, outputs, *data, **settings):
    (wf := net(inputs, outputs)).fit(*data, optimizer="adamw", lr=0.05, **settings)
    return wf


def printed(capsys, *arguments):
    capsys.readouterr()
    assert main(["predict", *map(str, arguments)]) == 0
    return pandas.read_csv(io.StringIO(capsys.readouterr().out))


def test_a_frames_columns_are_found_by_name(tmp_path, capsys):
    backwards = FRAME[["c", "b", "a"]]
    wf = fitted(3, 2, FRAME, SIGNS, test=(backwards, SIGNS))
    assert wf.result["test_accuracy"] > 0.95
    wf.fit(backwards, SIGNS, epochs=1, lr=1e-4)
    wf.save(model := tmp_path / "model")
    expected = wf.predict(FRAME.to_numpy())
    assert (wf.classes[expected.argmax(1)] == SIGNS).mean() > 0.95
    nameless = pandas.DataFrame(FRAME.to_numpy())
    for frame in (backwards.assign(y=SIGNS), pyarrow.table(backwards), nameless):
        np.testing.assert_array_equal(jarilo.load(model).predict(frame), expected)
    backwards.to_parquet(tmp_path / "new")
    np.testing.assert_allclose(
        printed(capsys, model, tmp_path / "new")["p_plus"], expected[:, 1], 1e-5
    )
    assert wf.predict(FRAME[:0]).shape == (0, 2)
    with pytest.raises(JariloError, match="lacks the column 'b'"):
        wf.predict(FRAME[["a", "c"]])


def test_a_frame_trains_as_its_file_does(tmp_path):
    frame = FRAME.assign(
        b=FRAME["b"].mask(FRAME["b"] > 1),
        c=FRAME["c"] > 0,
        colour=RANDOM.choice(["red", "blue", 7, None], 200),
        day=pandas.date_range("2024-03-01", periods=200, tz="Asia/Kolkata"),
        Position=range(200),
    )
    frame.assign(y=SIGNS).to_csv(tmp_path / "table.csv", index=False)
    ours, theirs = fitted(9, 2, frame, SIGNS), fitted(9, 2, read_table(tmp_path / "table.csv"))
    assert ours.result["weights_sha256"] == theirs.result["weights_sha256"]
    assert ours.summary().endswith("Columns left out: Position")
    with pytest.raises(JariloError, match=r"gives a, b, c=false, .*set input_shape to 9"):
        net(5, 2).fit(frame, SIGNS)


def test_a_net_with_an_input_for_each_column_takes_flags_and_ignores_a_counter():
    frame = FRAME.assign(c=FRAME["c"] > 0, d=FRAME["b"] > 0, RowNumber=range(200))
    wf = fitted(5, 2, frame, np.arange(200) // 100, test=0.3)
    assert wf.result["test_accuracy"] < 0.7
    np.testing.assert_array_equal(wf.predict(frame.assign(RowNumber=7)), wf.predict(frame))


def test_large_targets_keep_their_precision(tmp_path, capsys):
    frame = pandas.DataFrame({"x": range(200), "y": range(1_700_000_000, 1_700_000_200)})
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    assert main(["train", "table", "--data", str(path), "--out", str(tmp_path / "run")]) == 0
    np.testing.assert_allclose(printed(capsys, tmp_path / "run", path)["y"], frame["y"], 0, 10)
    wf = fitted(1, 1, frame[["x"]], frame["y"])
    np.testing.assert_allclose(wf.predict(frame).ravel(), frame["y"], 0, 10)


def test_a_constant_column_moves_no_prediction_until_it_is_learnt():
    frame = FRAME.assign(c=RANDOM.choice([0, 5.6e-17], 200))
    wf = fitted(3, 1, frame, FRAME["a"])
    np.testing.assert_array_equal(wf.predict(frame.assign(c=1000.0)), wf.predict(frame))
    wf.fit(read_table(FRAME.assign(y=FRAME["c"])), optimizer="adamw", lr=0.05)
    np.testing.assert_allclose(wf.predict(FRAME).ravel(), FRAME["c"], atol=0.1)


def test_a_released_model_predicts_as_it_did(capsys):
    """Release 0.1 made the model and the predictions. It has a counter, a constant and dates."""
    expected = pandas.read_csv(RELEASED / "predictions.csv")
    found = printed(capsys, RELEASED / "model.safetensors", RELEASED / "rows.csv")
    pandas.testing.assert_frame_equal(found, expected, rtol=1e-5)
    frame = pandas.read_csv(RELEASED / "rows.csv", sep=";", decimal=",", keep_default_na=False)
    scores = jarilo.load(RELEASED / "model.safetensors").predict(frame.iloc[:, ::-1])
    np.testing.assert_allclose(scores, expected.iloc[:, 2:], 1e-5)


def test_only_reading_a_table_imports_its_libraries():
    script = "import sys, jarilo.cli.predict, jarilo.workflows; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "jarilo.data.tables" in modules
    assert not {"pyarrow", "pandas", "chardet", "dateutil"} & set(modules)
