"""Callbacks, and records every so many steps."""

import json

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.cli import main
from tests.workflows.nets import blobs, dense

X, Y = blobs()
HELD = blobs(10, seed=1)


def note(workflow, record):
    guesses = workflow.predict(HELD[0]).argmax(1)
    record |= {"right": np.mean(guesses == HELD[1]), "guesses": guesses[:2], "mood": "calm"}
    record["validation_nothing"] = float("nan")


def test_added_keys_reach_the_history_the_files_and_the_log(tmp_path, capsys):
    workflow = dense(epochs=2, callbacks=[note], tensorboard=True, progress=True)
    history = workflow.fit(X, Y, validation=HELD, out=tmp_path)
    assert [x["right"] for x in history] == [x["validation_accuracy"] for x in history]
    assert (history[0]["validation_nothing"], len(history[0]["guesses"])) == (None, 2)
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == history
    assert workflow.result["mood"] == "calm" and "mood calm" in capsys.readouterr().err
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "page.html")]) == 0


@pytest.mark.parametrize("backend", ["numpy", "ocl"])
def test_a_callback_that_predicts_changes_nothing_in_the_run(backend, tmp_path):
    ends = []
    for callbacks in ([], [note]):
        workflow, out = dense(epochs=3, backend=backend), tmp_path / str(len(callbacks))
        workflow.fit(X, Y, validation=(X[:11], Y[:11]), callbacks=callbacks, out=out)
        findings = json.loads((out / "overview.json").read_text())["findings"]
        ends.append((workflow.result["weights_sha256"], findings))
    assert ends[0] == ends[1]


def test_a_run_that_a_callback_stops_can_go_on(tmp_path):
    def stop(workflow, record):
        if record["epoch"] == 2:
            workflow.stop()

    whole = dense(epochs=4).fit(X, Y, callbacks=[note])
    assert dense(epochs=4).fit(X, Y, callbacks=[note, stop], out=tmp_path) == whole[:2]
    assert not list(tmp_path.glob(".step-*"))
    assert dense(epochs=4).fit(X, Y, callbacks=[note], out=tmp_path, resume=True) == whole


@pytest.mark.parametrize(
    ("callbacks", "cause"),
    [
        (note, "must be a list of functions"),
        (["note"], "'note' cannot be"),
        ([lambda record: None], r"called as f\(workflow, record\)"),
        ([lambda _, record: record.update(step=0)], "has changed step"),
        ([lambda _, record: record.update(train_loss=None)], "has changed train_loss"),
        ([lambda wf, _: wf.unfreeze()], "unfreeze cannot be called within a fit"),
        ([lambda wf, _: wf.remove_head()], "remove_head cannot be called within a fit"),
        ([lambda wf, _: wf.fit(X, Y)], "fit cannot be called within a fit"),
        ([lambda _, record: record.update(net=object())], "has added 'net', but .* not object"),
    ],
)
def test_a_bad_callback_is_named(callbacks, cause):
    with pytest.raises(JariloError, match=cause):
        dense().fit(X, Y, callbacks=callbacks)


@pytest.mark.parametrize(("every", "steps"), [(3, [3, 6, 9, 12]), (7, [7, 12]), (99, [12])])
def test_validating_every_few_steps_changes_only_the_records(every, steps, tmp_path):
    plain, workflow, seen = dense(epochs=3), dense(epochs=3), []
    last = plain.fit(X, Y, validation=HELD)[-1]
    more = {"callbacks": [lambda _, record: seen.append(record["step"])], "out": tmp_path}
    history = workflow.fit(X, Y, validation=HELD, validate_every=every, **more)
    assert [x["step"] for x in history] == seen == steps
    assert history[-1]["validation_loss"] == last["validation_loss"]
    assert workflow.result["weights_sha256"] == plain.result["weights_sha256"]
