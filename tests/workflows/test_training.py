"""A fit from its start to its result, and what it leaves behind when it does not get there."""

import hashlib
import json

import numpy as np
import pytest

import jarilo
from jarilo import JariloError, TrainingWorkflow
from jarilo.data import Dataset, Split
from jarilo.errors import DivergenceError
from tests.workflows.nets import (
    QUIET,
    ByHand,
    Spy,
    blobs,
    dense,
    forked,
    interrupt,
    level,
    pictures,
    weights_of,
)

X, Y = blobs()


def test_every_key_of_the_result(tmp_path):
    workflow = dense()
    history = workflow.fit(X, Y, test=blobs(7, seed=1), epochs=2, out=tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result == workflow.result
    assert 0 < 3 * result.pop("step_ms") / 1000 < result.pop("train_seconds")
    values = b"".join(array.tobytes() for array in weights_of(workflow).values())
    assert result == {
        "backend": "numpy",
        "device": f"numpy {np.__version__}",
        "parameters": 67,
        "steps": 8,
        "workers": 1,
        **{
            f"{s}_{x}": history[1][f"{s}_{x}"]
            for s in ("train", "test")
            for x in ("loss", "accuracy")
        },
        **{name: history[1][name] for name in ("test_balanced_accuracy", "test_f1")},
        "bytes_per_step": 4 * 67,
        "weights_sha256": hashlib.sha256(values).hexdigest(),
    }
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == history
    assert [(record["epoch"], record["step"]) for record in history] == [(1, 4), (2, 8)]


def test_bytes_per_step_is_the_length_of_the_messages():
    workflow = dense(hidden=500)
    workflow.fit(X, Y, compress="topk(0.01)")
    assert workflow.result["bytes_per_step"] == len(workflow["GradientCompressor"].message())
    assert workflow.result["bytes_per_step"] < workflow.result["parameters"] * 4 / 30


@pytest.mark.parametrize("compress", [None, "randk(0.5)"])
def test_a_run_repeats_bit_for_bit_and_depends_on_its_seed(device, compress):
    def digest(seed):
        workflow = forked(backend=device, compress=compress, seed=seed)
        workflow.fit(*pictures(), steps=9)
        return workflow.result["weights_sha256"]

    assert digest(1) == digest(1) != digest(2)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "lans"])
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_the_shortest_runs_learn(steps, optimizer):
    def loss(**settings):
        return dense().fit(X, Y, test=(X, Y), steps=steps, **settings)[-1]["test_loss"]

    assert loss(optimizer=optimizer) < loss(lr=0)


def test_judging_changes_nothing_and_runs_no_gradient_unit():
    plain, evaluated = dense(compress="randk(0.5)"), dense(compress="randk(0.5)")
    plain.fit(X, Y, epochs=2)
    evaluated.fit(X, Y, epochs=2, validation=blobs(9, seed=1), test=blobs(3, seed=2))
    assert evaluated.result["weights_sha256"] == plain.result["weights_sha256"]
    assert (evaluated["GDAll2All#2"].run_count, evaluated["All2All#2"].run_count) == (8, 14)


def test_patience_ends_the_run_and_the_best_epoch_can_be_loaded(tmp_path):
    workflow, wrong = dense(schedule=level), (Y + 1) % 3  # The more it learns, the worse it does.
    history = workflow.fit(
        X, Y, validation=(X, wrong), test=(X, Y), epochs=50, patience=2, out=tmp_path
    )
    assert (len(history), workflow.result["steps"]) == (4, 16)
    assert history[-1]["test_loss"] < history[0]["test_loss"]
    best = jarilo.load(tmp_path / "best.safetensors").predict(X, backend="numpy")
    loss = -np.log(best[np.arange(30), wrong]).mean()
    assert loss == pytest.approx(history[0]["validation_loss"], rel=1e-5)


@pytest.mark.parametrize("compress", [None, "topk(0.5)"])
def test_a_step_stays_on_the_device(kernel_device, compress, monkeypatch):
    calls, marks = [], {}

    def watched(name, method):
        return lambda *arguments: (calls.append(name), method(*arguments))[1]

    for name in ("allocate", "upload", "download", "sync", "compile"):
        monkeypatch.setattr(kernel_device, name, watched(name, getattr(kernel_device, name)))
    workflow = forked(backend=kernel_device, compress=compress, progress=True)
    monkeypatch.setattr("jarilo.units.control.progress._SECONDS_IN_LOG", np.inf)
    Spy(workflow, lambda loader: marks.update({loader.step: len(calls)}))
    workflow.fit(*pictures(), epochs=2)
    assert {"allocate", "upload", "download", "sync"} <= set(calls)
    # The first epoch's clock stops once, after the steps that warm up.
    assert calls[marks[2] : marks[5]] == calls[marks[8] : marks[14]] == []


# A second fit


@pytest.mark.parametrize("make", [lambda: dense(outputs=4), ByHand])
@pytest.mark.parametrize("change", [{}, {"batch_size": 3}, {"dtype": "float64"}, {"seed": 5}])
def test_a_second_fit_goes_on_from_the_present_weights(make, change):
    workflow = make()
    first = workflow.fit(X, test=(X, None), epochs=3)[-1]["test_loss"]
    units, weights = len(workflow), weights_of(workflow)
    other = blobs(11, seed=1)[0] + 5
    # The same loss on the first data shows that their normalization is kept too.
    same = workflow.fit(other, test=(X, None), lr=0, **change)[-1]["test_loss"]
    assert same == pytest.approx(first, rel=1e-5)
    np.testing.assert_equal(weights_of(workflow), weights)
    assert {array.dtype.name for array in workflow.parameters().values()} == {
        change.get("dtype", "float32")
    }
    assert len(workflow) == units
    assert workflow.fit(X, test=(X, None), epochs=3, **change)[-1]["test_loss"] < first


def test_fits_may_move_between_backends(kernel_device):
    moving, staying = forked(), forked()
    for backend in (kernel_device, "numpy", kernel_device):
        moving.fit(*pictures(), backend=backend, optimizer="sgd")
        staying.fit(*pictures(), optimizer="sgd")
    for name, values in weights_of(staying).items():
        np.testing.assert_allclose(weights_of(moving)[name], values, atol=1e-5)


def test_a_second_fit_shuffles_anew():
    workflow, orders = dense(steps=1), []
    Spy(workflow, lambda loader: orders.append(loader.minibatch_indices.numpy().tolist()))
    workflow.fit(X, Y)
    workflow.fit(X, Y)
    assert orders[0] != orders[1]


def test_building_a_graph_leaves_no_mark_on_the_next_fit():
    workflow = dense()
    workflow.build(Dataset(Split(X * 9, Y + 5)), seed=4, compress="topk(1)")
    assert "GradientCompressor" in workflow.generate_graph()
    assert workflow.fit(X, Y) == dense().fit(X, Y)


# A fit that fails

FAILURES = [
    {"test": (X, Y + 9), "dtype": "float64", "seed": 3},
    {"patience": 1, "batch_size": 2},
    {"backend": "ocl:9:9"},
    {"optimizer": "sgd", "lr": 1e38, "epochs": 5},
]


@pytest.mark.parametrize("fits_before", [0, 1])
@pytest.mark.parametrize("failure", FAILURES)
def test_a_fit_that_fails_leaves_no_mark(failure, fits_before):
    workflow, untouched = dense(), dense()
    for model in [workflow, untouched] * fits_before:
        model.fit(X, Y)
    with pytest.raises(JariloError):
        workflow.fit(X * 2, Y, **failure)
    assert workflow.result.get("steps") == untouched.result.get("steps")
    np.testing.assert_array_equal(workflow.predict(X), untouched.predict(X), strict=True)
    assert workflow.fit(X, Y) == untouched.fit(X, Y)


def test_weights_outlive_a_hand_wired_graph_that_cannot_be_built():
    workflow, untouched = ByHand(), ByHand()
    for model in (workflow, untouched):
        model.fit(X)
    workflow.link_loader = lambda *parents: 1 / 0
    with pytest.raises(ZeroDivisionError):
        workflow.fit(X)
    del workflow.link_loader
    assert workflow.fit(X) == untouched.fit(X)


def test_an_interrupted_fit_keeps_what_it_has_learnt(device, tmp_path):
    workflow = interrupt(forked(backend=device, schedule=level), step=4)
    shorter, (images, labels) = forked(backend=device, schedule=level), pictures()
    with pytest.raises(KeyboardInterrupt):
        workflow.fit(images, labels, lr=0.02)
    shorter.fit(images, labels, steps=3, lr=0.02)
    assert workflow.result == {}
    np.testing.assert_array_equal(workflow.predict(images), shorter.predict(images))
    workflow.save(tmp_path / "model")
    np.testing.assert_equal(weights_of(jarilo.load(tmp_path / "model")), weights_of(shorter))
    assert workflow.fit(images, labels)[-1]["step"] == 7


@pytest.mark.parametrize("compress", [None, "topk(0.5)"])
def test_divergence_stops_the_run_before_it_spoils_the_snapshot(device, compress, tmp_path):
    def schedule(steps):
        return lambda step: 1 if step < 4 else 1e38

    workflow = forked(backend=device, optimizer="sgd", lr=1, schedule=schedule, compress=compress)
    with pytest.raises(DivergenceError, match=r"step .*lower learning rate"):
        workflow.fit(*pictures(), epochs=2, out=tmp_path, snapshot_every=3)
    assert np.isfinite(jarilo.load(tmp_path).predict(pictures()[0], backend="numpy")).all()
    assert np.isfinite(workflow.predict(pictures()[0])).all()
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize("saving", [False, True])
def test_a_last_update_that_overflows_is_divergence(saving, tmp_path):
    workflow = dense(normalization="none", optimizer="sgd", lr=3e38, steps=1)
    with pytest.raises(DivergenceError, match=r"at step 1, the update made .* not finite"):
        workflow.fit(X, 100 * X[:, :3], out=tmp_path if saving else None)
    assert not (tmp_path / "last.safetensors").exists()


# Hand wiring


@pytest.mark.parametrize("settings", [{"compress": "topk(1)"}, {"optimizer": "lans"}])
def test_a_hand_wired_graph_does_not_ignore_a_setting(settings):
    with pytest.raises(JariloError, match=f"ByHand is wired without a unit for {min(settings)}"):
        ByHand().fit(X, **settings)


def test_a_hand_wired_graph_must_have_the_parts_that_fit_needs():
    with pytest.raises(JariloError, match="must define create_workflow"):
        TrainingWorkflow(**QUIET).fit(X)
    workflow = ByHand()
    workflow.create_workflow = workflow.link_loader
    with pytest.raises(JariloError, match="must call link_decision"):
        workflow.fit(X)
