"""A run with patience ends with its best weights, wherever one looks."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jarilo import JariloError, StandardWorkflow, load
from jarilo.cluster import run_in_threads
from jarilo.report.overview import Overview
from jarilo.storage import read_snapshot, write_snapshot
from jarilo.units import All2All, BatchNorm
from jarilo.workflows.comparison.rows import Row, Run
from tests.workflows.nets import QUIET, blobs, interrupt, level

X, Y = blobs()
# Every third label is wrong, so the validation loss falls at first, and then rises.
HELD = X[:18], (Y[:18] + (np.arange(18) % 9 < 3)) % 3


def net(**defaults):
    usual = {"epochs": 30, "batch_size": 8, "lr": 0.02, "schedule": level}
    wf = StandardWorkflow(input_shape=4, **(QUIET | usual | defaults))
    x = All2All(wf, outputs=8)(wf.input)
    x = BatchNorm(wf, activation="tanh")(x)
    All2All(wf, outputs=3)(x)
    return wf


def fitted(workflow=None, **settings):
    workflow = workflow or net()
    workflow.history = workflow.fit(X, Y, validation=HELD, **settings)
    return workflow


def assert_same(ours, theirs):
    """With BatchNorm's statistics."""
    for name, array in theirs.weights().items():
        assert_array_equal(ours.weights()[name].numpy(), array.numpy())


@pytest.fixture(scope="module")
def patient():
    return fitted(patience=3)


@pytest.mark.parametrize(
    "settings",
    [{}, {"validate_every": 3}, {"epochs": 9, "patience": 50}, {"backend": "ocl"}],
    ids=str,
)
def test_the_model_the_result_and_the_folder_are_those_of_the_best_step(settings, tmp_path):
    workflow = fitted(**{"patience": 3, **settings}, out=tmp_path)
    best, result = min(workflow.history, key=lambda x: x["validation_loss"]), workflow.result
    assert 1 < best["epoch"] == result["best_epoch"] and best["step"] == result["best_step"]
    assert result["steps"] == workflow.history[-1]["step"] > best["step"]
    assert result["validation_loss"] == best["validation_loss"]
    assert json.loads((tmp_path / "result.json").read_text()) == result
    overview = Overview.read(tmp_path)
    assert overview.findings["step"] == overview.filters["step"] == best["step"]
    short = fitted(steps=best["step"], backend=settings.get("backend", "numpy"))
    assert result["weights_sha256"] == short.result["weights_sha256"]
    for model in (workflow, load(tmp_path), load(tmp_path / "best.safetensors")):
        assert_same(model, short)
    assert_array_equal(workflow.predict(X), short.predict(X))


def test_a_comparison_scores_the_best_weights():
    patient = fitted(patience=3, feedback="none")
    run = replace(Run.of(patient), metric="validation_loss")
    assert Row("none", "none", [run]).final.score == patient.result["validation_loss"]


def test_it_waits_for_more_than_so_many_records(patient):
    assert patient.history[-1]["epoch"] == patient.result["best_epoch"] + 4


@pytest.mark.parametrize("first", [{"patience": 3}, {}], ids=str)
def test_a_resumed_run_ends_with_weights_from_before_the_break(first, patient, tmp_path, caplog):
    with pytest.raises(KeyboardInterrupt):
        fitted(interrupt(net(), step=patient.result["best_step"] + 6), out=tmp_path, **first)
    if first:  # The last snapshot is enough.
        (tmp_path / "best.safetensors").unlink()
    for _ in range(2):  # The second finds the run ended.
        resumed = fitted(patience=3, out=tmp_path, resume=True)
        assert resumed.history == patient.history
        assert_same(resumed, patient)
        assert_same(load(tmp_path), patient)
    assert "not kept" not in caplog.text


@pytest.mark.parametrize("settings", [{}, {"optimizer": "muon", "compress": "topk(0.5)"}], ids=str)
def test_all_workers_end_with_the_best_weights_also_after_a_resume(settings, tmp_path):
    def on_two(make, **more):
        run = {"patience": 3, **settings, **more}
        return run_in_threads(2, lambda group: fitted(make(), workers=group, **run))

    whole = on_two(net)[0]
    best_step = whole.result["best_step"]

    def stop(workflow, record):
        if record["step"] == best_step + 4:
            workflow.stop()

    short = on_two(net, steps=best_step, patience=None)[0]
    stopped = on_two(net, out=tmp_path, callbacks=[stop])
    resumed = on_two(net, out=tmp_path, resume=True)
    assert stopped[1].result["steps"] < resumed[1].result["steps"]
    assert resumed[1].history == whole.history
    for model in (whole, *stopped, *resumed, load(tmp_path)):
        assert_same(model, short)


def test_a_run_goes_on_from_its_latest_weights(tmp_path):
    fitted(patience=1, out=tmp_path)
    longer = fitted(epochs=20, out=tmp_path, resume=True)
    assert_same(longer, fitted(epochs=20))
    assert_same(load(tmp_path), longer)


def test_patience_is_part_of_the_length_that_a_resumed_run_keeps(patient, tmp_path):
    fitted(patience=3, out=tmp_path)
    assert_same(fitted(net(epochs=None), out=tmp_path, resume=True), patient)


def test_weights_that_were_not_kept_are_not_reported(tmp_path, caplog):
    last = fitted(epochs=12, out=tmp_path / "whole")
    shutil.copy(tmp_path / "whole" / "last.safetensors", tmp_path)
    resumed = fitted(patience=3, out=tmp_path, resume=True)
    assert "were not kept" in caplog.text and resumed.result["best_epoch"] == 12
    assert_same(resumed, last)


def test_damaged_best_weights_are_refused_before_the_first_step(tmp_path):
    fitted(patience=1, out=tmp_path)
    state = read_snapshot(path := tmp_path / "last.safetensors")
    write_snapshot(path, state | {"best/units/All2All/bias": np.zeros(3, np.float32)})
    with pytest.raises(JariloError, match="the best units/All2All/bias is damaged"):
        fitted(patience=9, out=tmp_path, resume=True)
