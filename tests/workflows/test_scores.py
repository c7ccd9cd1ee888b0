"""A run's figures are means over samples, and a classifier's are scikit-learn's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from jarilo.report.overview import Overview
from jarilo.report.page import page
from tests.workflows.nets import blobs, dense, fitted

X, Y = blobs(129)
RANDOM = np.random.default_rng(0)
# Few distinct rows, so that scores tie.
NOISE = RANDOM.integers(0, 3, (203, 4)).astype(float)
STILL = {"lr": 0, "dtype": "float64"}


def mean_loss(workflow, inputs=X, labels=Y):
    return -np.log(workflow.predict(inputs)[np.arange(len(labels)), labels]).mean()


@pytest.mark.parametrize(("workers", "accumulate"), [(1, 1), (1, 3), (3, 1), (2, 2)])
def test_the_training_loss_is_the_mean_over_samples(tmp_path, workers, accumulate):
    run = {"batch_size": 128, "accumulate": accumulate, "epochs": 2, "out": tmp_path}
    workflow = fitted(workers, dense, X, Y, **run, **STILL)[0]
    expected = pytest.approx(mean_loss(workflow), rel=1e-12)
    assert [record["train_loss"] for record in workflow.decision.history] == [expected] * 2
    assert [point["loss"] for point in Overview.read(tmp_path).curve] == [expected] * 2


def test_a_released_run_that_is_resumed_in_mid_epoch_gives_the_mean_over_samples(tmp_path):
    """Release 0.1 saved this after the first of an epoch's three steps."""
    shutil.copy(Path(__file__).with_name("mid-epoch-1.safetensors"), tmp_path / "last.safetensors")
    workflow, data = dense(), (np.arange(36.0).reshape(9, 4) % 7, Y[:9])
    workflow.fit(*data, epochs=1, batch_size=4, out=tmp_path, resume=True, **STILL)
    assert workflow.result["train_loss"] == pytest.approx(mean_loss(workflow, *data), rel=1e-12)


def assert_like_scikit_learn(workflow, labels, split="test"):
    shares = workflow.predict(NOISE)
    guesses = shares.argmax(1)
    expected = {
        "balanced_accuracy": metrics.recall_score(
            labels, guesses, labels=np.unique(labels), average="macro"
        ),
        "f1": metrics.f1_score(labels, guesses, average="macro"),
    }
    if shares.shape[1] == 2 == len(set(labels)):
        expected["auc"] = metrics.roc_auc_score(labels, shares[:, 1])
    keys = {name: f"{split}_{name}" for name in ("balanced_accuracy", "f1", "auc")}
    found = {name: workflow.result[key] for name, key in keys.items() if key in workflow.result}
    assert found == pytest.approx(expected, rel=1e-12)


def test_class_scores_on_every_backend(device):
    labels = (NOISE[:, 0] + RANDOM.normal(size=203) > 1.5).astype(int)
    workflow = dense(2, backend=device)
    workflow.fit(NOISE, labels, test=(NOISE, labels), epochs=2, optimizer="sgd")
    assert_like_scikit_learn(workflow, labels)


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize(
    ("outputs", "loss", "present"),
    [(1, "binary_cross_entropy", 2), (2, "auto", 2), (2, "auto", 1), (5, "auto", 3)],
)
def test_class_scores_of_any_classifier(workers, outputs, loss, present):
    labels, held = np.arange(203) % max(outputs, 2), np.arange(203) % present
    sets = {"validation": (NOISE, held), "test": (NOISE, held[::-1]), "accumulate": 2}
    for workflow in fitted(
        workers, lambda: dense(outputs, loss=loss), NOISE, labels, **sets, **STILL, epochs=2
    ):
        assert_like_scikit_learn(workflow, held, "validation")
        assert_like_scikit_learn(workflow, held[::-1])


@pytest.mark.parametrize("workers", [1, 2])
def test_yes_or_no_targets_are_scored_each_by_itself(workers):
    tags = (RANDOM.uniform(size=(203, 3)) < [0.5, 0.2, 0.05]).astype(int)
    run = {"test": (NOISE, tags), "epochs": 1, **STILL}
    workflow = fitted(workers, lambda: dense(loss="binary_cross_entropy"), NOISE, tags, **run)[0]
    guesses = workflow.predict(NOISE) > 0.5
    each = list(map(metrics.balanced_accuracy_score, tags.T, guesses.T))
    assert workflow.result["test_balanced_accuracy"] == pytest.approx(np.mean(each))
    assert workflow.result["test_f1"] == pytest.approx(
        metrics.f1_score(tags, guesses, average="macro")
    )


def test_a_rare_class_that_is_missed_shows(tmp_path, capsys):
    inputs, labels = np.random.default_rng(1).normal(size=(1000, 4)), np.arange(1000) < 10
    run = {"epochs": 5, "batch_size": 50, "optimizer": "adamw", "lr": 0.05, "progress": True}
    dense(2).fit(inputs, labels, test=(inputs, labels), out=tmp_path, **run)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["test_accuracy"], result["test_balanced_accuracy"]) == (0.99, 0.5)
    assert "test accuracy 99.00%, test balanced accuracy 50.00%\n" in capsys.readouterr().err
    shown = page([tmp_path])
    for text in ("test balanced accuracy", "50.00%", "test F1", "0.497", "test AUC"):
        assert f">{text}<" in shown


def test_regression_has_no_class_scores():
    (record,) = dense(1).fit(X, X[:, 0], test=0.2, epochs=1)
    assert [name for name in record if name.startswith("test")] == ["test_loss", "test_rmse"]
