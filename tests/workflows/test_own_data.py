"""From a user's files to a trained model and its predictions."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_wine

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.cli import main
from jarilo.data import Dataset, Split, read_samples, read_table
from jarilo.units import All2All

X = np.random.default_rng(0).normal(5, 2, (40, 3))
Y = (X[:, 0] > 5).astype(int)


@pytest.fixture(autouse=True)
def on_numpy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JARILO_BACKEND", "numpy")


def trained(tmp_path, *arguments):
    assert main(["train", *arguments, "--out", "run"]) == 0
    return json.loads((tmp_path / "run/result.json").read_text()), jarilo.load("run")


def save_wine():
    wine = load_wine()
    rows = np.column_stack([wine.data, wine.target_names[wine.target]])
    np.savetxt("wine.csv", [[*wine.feature_names, "kind"], *rows], "%s", ",")
    return wine


def test_the_table_sample_classifies(tmp_path):
    wine = save_wine()
    result, model = trained(tmp_path, "table", "--data", "wine.csv")
    assert result["test_accuracy"] > 0.9
    scores = model.predict(read_samples("wine.csv", model.encoding, model.input.shape).inputs)
    assert (model.classes[scores.argmax(1)] == wine.target_names[wine.target]).mean() > 0.95


def test_the_table_sample_predicts_numbers(tmp_path):
    wine = save_wine()
    result, _ = trained(tmp_path, "table", "--data", "wine.csv", "--set", "label=Proline")
    assert 10 < result["test_rmse"] < 0.75 * wine.data[:, -1].std()


def test_the_table_sample_lists_its_settings(capsys):
    assert main(["train", "table", "--data", "wine.csv", "--set", "lable=kind"]) == 2
    assert "no setting lable, only hidden, label, task" in capsys.readouterr().err


def test_the_images_sample(tmp_path):
    digits = load_digits(n_class=3)
    for n, (image, label) in enumerate(zip(digits.images[:90], digits.target, strict=False)):
        (folder := tmp_path / "digits" / f"digit {label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((image * 15).astype(np.uint8)).save(folder / f"{n}.png")
    result, model = trained(tmp_path, "images", "--data", "digits")
    assert result["test_accuracy"] > 0.9
    scores = model.predict(read_samples("digits/digit 2", model.encoding, model.input.shape).inputs)
    assert model.classes[scores.mean(0).argmax()] == "digit 2"


def dense(inputs=3):
    wf = StandardWorkflow(input_shape=inputs, batch_size=7, epochs=2, progress=False)
    All2All(wf, outputs=2)(wf.input)
    return wf


def test_fit_holds_out_a_share_that_the_normalizer_does_not_see():
    history = (wf := dense()).fit(X, Y, validation=0.25)
    train = Dataset(Split(X, Y)).split(validation=0.25).train
    assert (len(train), "validation_accuracy" in history[-1]) == (30, True)
    np.testing.assert_allclose(wf.encoding.input_normalizer.mean, train.inputs.mean(0))


def test_a_given_normalization_is_saved():
    data, wf = Dataset(Split(X, Y)), dense()
    with pytest.raises(JariloError, match="3 channels, but there are 2 means"):
        wf.fit(data.normalized(mean=(1, 2), deviation=1))
    with pytest.raises(JariloError, match="deviation must be finite and above 0"):
        data.normalized(mean=1, deviation=0)
    wf.fit(data.normalized(mean=(1, 2, 3), deviation=4))
    wf.save("model")
    inputs = jarilo.load("model").encoding.input_normalizer
    assert (inputs.mean.tolist(), inputs.deviation.tolist()) == ([1, 2, 3], [4, 4, 4])


def test_a_streamed_file_trains_to_the_same_weights():
    np.save("x.npy", X)
    held, streamed = dense(), dense()
    held.fit(X, Y, test=0.2)
    mapped = Dataset(Split(np.load("x.npy", mmap_mode="r"), Y))
    streamed.fit(replace(mapped, stream=True), test=0.2)
    assert streamed.loader.is_streamed
    for key in ("weights_sha256", "test_loss"):
        assert streamed.result[key] == held.result[key]


def test_a_table_with_other_inputs_cannot_continue_a_model(tmp_path):
    for name in ("a,b", "b,a"):
        (tmp_path / name).write_text(f"{name},y\n1,2,u\n3,4,v\n")
    (wf := dense(2)).fit(read_table("a,b"))
    with pytest.raises(JariloError, match="inputs a, b, but this table gives b, a"):
        wf.fit(read_table("b,a"))
