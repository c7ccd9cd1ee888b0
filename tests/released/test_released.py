"""What release 0.1 has stored opens, and its runs end as they did there."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jarilo
from jarilo.cli import main
from tests.released.programs import RUNS, pictures

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def ends():
    return dict(np.load(HERE / "ends.npz"))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_ends_as_it_did(name, ends, tmp_path, caplog):
    shutil.copy(HERE / "snapshots" / f"{name}.safetensors", tmp_path / "last.safetensors")
    workflow = RUNS[name](out=tmp_path, resume=True)
    assert workflow.loader.run_count <= 16 and not caplog.text  # A whole run has 20 or more.
    found = {key: array.numpy() for key, array in workflow.parameters().items()}
    found["validation_loss"] = workflow.result["validation_loss"]
    assert {f"{name}/{key}" for key in found} == {x for x in ends if x.startswith(f"{name}/")}
    for key, values in found.items():
        np.testing.assert_allclose(values, ends[f"{name}/{key}"], atol=2e-6, err_msg=key)


@pytest.mark.parametrize("path", ["model.safetensors", "folder"])
def test_a_model_predicts_as_it_did_also_once_saved_again(path, ends, tmp_path):
    jarilo.load(HERE / path).save(tmp_path / "again")
    for model in map(jarilo.load, (HERE / path, tmp_path / "again")):
        assert model.classes.tolist() == ["cat", "dog", "eel"]
        found = model.predict(pictures()[0], batch_size=4, backend="numpy")
        np.testing.assert_allclose(found, ends["predictions"], atol=1e-6)


def test_a_folder_is_reported_and_its_run_lengthened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(HERE / "folder", tmp_path / "run")
    assert main(["report", str(folder)]) == 0
    former = (folder / "metrics.jsonl").read_text().splitlines()
    RUNS["every-layer"](out=folder, resume=True, epochs=3)
    *kept, added = (folder / "metrics.jsonl").read_text().splitlines()
    assert kept == former and json.loads(added)["step"] == 24
    assert main(["report", str(folder)]) == 0


def test_an_untrained_model_still_standardizes_its_first_data():
    model, inputs = jarilo.load(HERE / "untrained.safetensors"), 50 + np.eye(4, 3)
    model.fit(inputs, [0, 1, 0, 1], epochs=1, backend="numpy", progress=False)
    np.testing.assert_allclose(model.encoding.input_normalizer.mean, inputs.mean(0))
