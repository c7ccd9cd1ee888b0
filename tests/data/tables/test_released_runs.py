"""Runs that release 0.1 began go on with the samples that it made of their tables."""

import shutil
from pathlib import Path

import pytest

from jarilo import JariloError
from jarilo.cli import main
from jarilo.data.tables import released
from samples.table import workflow
from tests.data.tables.clean_table import as_text

# By n * 37 % 101 and the like, since a random generator may change with numpy.
TABLES = {
    "dates": as_text(
        "Position,day,stamp,x,y",
        (
            (n, f"2024-03-0{n % 5 + 1}", f"{1900 + n}-01-31", n * 37 % 101 / 7, "ab"[n % 2])
            for n in range(60)
        ),
    ),
    "refused": as_text(
        "Class,day,x,type",
        ((n % 3, f"01/0{n % 4 + 1}/2024", n * 37 % 11, n % 30 * 100) for n in range(90)),
    ),
    "rounded": as_text(
        "x,large,steady,y",
        (
            (n * 37 % 101 / 7, 1.7e9 + n / 3, 0.1 if 200 < n < 300 else n % 9 / 7, n * n / 11)
            for n in range(400)
        ),
    ),
}


@pytest.fixture
def begun(saved, tmp_path, monkeypatch, name):
    monkeypatch.setattr(released, "MOST_EXACT_CELLS", 500)
    monkeypatch.setattr(released, "_BLOCK_CHARACTERS", 1000)
    snapshot = Path(__file__).with_name("released") / f"{name}.safetensors"
    shutil.copy(snapshot, tmp_path / "last.safetensors")
    return str(saved(TABLES[name]))


@pytest.mark.parametrize("name", TABLES)
def test_the_same_command_resumes(begun, tmp_path, capsys):
    command = ["train", "table", "--data", begun, "--set", "hidden=4", "--out", str(tmp_path)]
    for epochs in (2, 3):
        assert main([*command, "--resume", "--epochs", str(epochs)]) == 0
        assert f"epoch {epochs}, step" in capsys.readouterr().err
    assert main(["predict", str(tmp_path), begun]) == 0
    assert main([*command, "--resume", "--set", "ignore=x"]) == 2


@pytest.mark.parametrize("name", ["dates", "rounded"])
def test_the_same_program_resumes(begun, tmp_path, saved, name):
    for epochs in (2, 3):
        (wf := workflow(begun, hidden=4)).fit(out=tmp_path, resume=True, epochs=epochs)
        assert len(wf.decision.history) == epochs
    saved(TABLES[name].replace(",0.0,", ",0.5,"))
    with pytest.raises(JariloError, match="the saved run has training data"):
        workflow(begun, hidden=4).fit(out=tmp_path, resume=True, epochs=4)
