"""`jarilo evaluate` reads data as the model's own were read, and prints one JSON object."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics

from jarilo import load
from jarilo.units import All2All, EvaluatorSoftmax
from tests.cli.made_up import write_fashion
from tests.model.test_models import INPUTS, TARGETS, two_by_two
from tests.workflows.nets import blobs, dense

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
    flags = "--data", "table.csv", "--out", "run", "--epochs", "1", "--class-weight", "balanced"
    jarilo("train", "table", *flags)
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


def test_several_inputs_and_outputs_go_by_their_names(jarilo):
    two_by_two().fit(INPUTS, TARGETS, test=(INPUTS, TARGETS), out="run")
    np.savez("all.npz", **INPUTS, **TARGETS), np.savez("inputs.npz", **INPUTS)
    found, expected = scores(jarilo, "all.npz"), of_the_run()
    assert {name: found[name] for name in expected} == expected
    for path in ("inputs.npz", "."):
        done = jarilo("evaluate", "run", path)
        assert done.status == 2 and "with the arrays left, right, kind, price" in done.err
    assert jarilo("report", "run").status == 0 and ">test loss<" in Path("report.html").read_text()


def test_a_table_has_a_column_for_each_output(jarilo):
    wf, inputs = dense(ignore_label=9), pd.DataFrame(INPUTS["left"], columns=list("abcd"))
    wf.outputs = {"kind": wf.layers[-1], "p": All2All(wf, outputs=1)(wf.layers[1])}
    targets = {"kind": np.append(blobs()[1][:-1], 9), "p": TARGETS["price"]}
    wf.fit(inputs, targets, out="run")
    inputs.assign(kind=targets["kind"], p=[None, *targets["p"][1:]]).to_csv("new.csv", index=False)
    expected = wf.evaluate(inputs[1:], {name: x[1:] for name, x in targets.items()})
    assert scores(jarilo, "new.csv") == pytest.approx(expected)


@pytest.mark.parametrize("axis", [1, -1])
def test_labels_for_each_position_are_predicted_as_they_are_scored(jarilo, axis):
    x, labels = blobs()[0], RANDOM.choice([2, 4, 8], (30, 3))
    dense((3, 3), loss=EvaluatorSoftmax(class_axis=axis)).fit(x, labels, out="run")
    np.savez("all.npz", x=x, y=labels)
    printed = pd.read_csv(io.StringIO(jarilo("predict", "run", "all.npz").out), index_col="row")
    assert list(printed) == ["label_0", "label_1", "label_2"]
    assert np.mean(printed.to_numpy() == labels) == scores(jarilo, "all.npz")["accuracy"]
