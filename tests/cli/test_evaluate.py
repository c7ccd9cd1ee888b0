"""`jarilo evaluate` reads data as the model's own were read, and prints one JSON object."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics

from jarilo import load
from tests.cli.made_up import write_fashion
from tests.workflows.nets import blobs

RANDOM = np.random.default_rng(0)


def scores(jarilo, *arguments):
    done = jarilo("evaluate", "run", *arguments)
    assert done.status == 0, done.err
    return json.loads(done.out)


def of_the_run():
    result = json.loads(Path("run/result.json").read_text())
    return {
        name[5:]: pytest.approx(x, rel=1e-5) for name, x in result.items() if name[:5] == "test_"
    }


def table(task):
    frame = pd.DataFrame(
        {"size": RANDOM.normal(size=60), "colour": RANDOM.choice(["red", "blue"], 60)}
    )
    frame["y"] = (
        np.where(frame["size"] > 0, "Yes", "No") if task == "classes" else 9 * frame["size"] + 50
    )
    frame.to_csv("table.csv", index=False)
    return frame


def test_a_table_with_other_spellings_gaps_and_order(jarilo):
    frame = table("classes")
    jarilo(
        "train",
        "table",
        "--data",
        "table.csv",
        "--out",
        "run",
        "--epochs",
        "1",
        "--class-weight",
        "balanced",
    )
    shares = load("run").predict(frame.drop(columns="y"))[1:]
    frame.assign(y=["", *frame["y"][1:].str.upper()])[["y", "colour", "size"]].to_csv(
        "new.csv", index=False
    )
    found, truth = scores(jarilo, "new.csv", "--metrics", "recall:Yes"), frame["y"][1:]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(truth, shares[:, 1]))
    assert found["loss"] == pytest.approx(metrics.log_loss(truth, shares), rel=1e-5)
    assert found["recall:Yes"] == pytest.approx(
        metrics.recall_score(truth == "Yes", shares.argmax(1))
    )

    frame[frame["y"] == "No"].to_csv("new.csv", index=False)
    assert scores(jarilo, "new.csv")["auc"] is None
    for changed, cause in (
        (frame.assign(y="Maybe"), "line 2: in 'y', 'Maybe' is none of the classes No, Yes"),
        (frame.drop(columns="y"), "lacks the targets' column 'y'"),
    ):
        changed.to_csv("new.csv", index=False)
        done = jarilo("evaluate", "run", "new.csv")
        assert (done.status, done.out) == (2, "") and cause in done.err


def test_a_table_of_values(jarilo):
    frame = table("values")
    jarilo("train", "table", "--data", "table.csv", "--out", "run", "--epochs", "1")
    guess = load("run").predict(frame.drop(columns="y"))
    assert scores(jarilo, "table.csv")["mae"] == pytest.approx(
        metrics.mean_absolute_error(frame["y"], guess), rel=1e-5
    )


def test_arrays_give_the_runs_own_scores(jarilo):
    jarilo("train", "tiny.py", "--out", "run", "--metrics", "top_2_accuracy")
    x, y = blobs(9)
    np.savez("all.npz", x_train=x[:2], y_train=y[:2], x_test=x, y_test=y)
    np.save("x.npy", x), np.save("y.npy", y)
    found, expected = scores(jarilo, "all.npz"), of_the_run()
    assert "top_2_accuracy" in expected and {name: found[name] for name in expected} == expected
    assert scores(jarilo, "x.npy", "--targets", "y.npy") == found


@pytest.mark.parametrize("sample", ["fashion_mlp", "fashion_autoencoder"])
def test_a_folder_of_idx_files(jarilo, tmp_path, sample):
    write_fashion(tmp_path, train=10, test=4)
    jarilo("train", sample, "--data", ".", "--out", "run", "--steps", "1")
    found, expected = scores(jarilo, "."), of_the_run()
    assert {name: found[name] for name in expected} == expected


def test_a_folder_of_classes(jarilo):
    for split, name, number in np.ndindex(2, 2, 3):
        (folder := Path("pets", ["train", "test"][split], ["cat", "dog"][name])).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(RANDOM.integers(0, 256, (8, 8), np.uint8)).save(folder / f"{number}.png")
    jarilo("train", "images", "--data", "pets", "--out", "run", "--steps", "1")
    found, expected = scores(jarilo, "pets"), of_the_run()
    assert {name: found[name] for name in expected} == expected
    assert scores(jarilo, "pets/test") == found
