"""Resuming a run: bit for bit, or not at all."""

import errno
import json
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from jarilo import JariloError, load, locks
from jarilo.data import Split
from jarilo.storage import read_snapshot, write_snapshot
from jarilo.units import All2All
from jarilo.workflows.run.identity import fingerprint
from tests.workflows.nets import (
    ByHand,
    Spy,
    blobs,
    dense,
    files_of,
    forked,
    interrupt,
    level,
    pictures,
    weights_of,
)

X, Y = blobs(37)  # five steps an epoch
HELD_OUT = blobs(9, seed=1)
FILES = ("best.safetensors", "last.safetensors", "metrics.jsonl", "result.json")


def outcome(folder):
    """All that a run reports but its times."""
    result = json.loads((folder / "result.json").read_text())
    del result["train_seconds"], result["step_ms"]
    return result, (folder / "metrics.jsonl").read_text()


def stop_early(workflow, *data, step, split="train", **settings):
    with pytest.raises(KeyboardInterrupt):
        interrupt(workflow, step=step, split=split).fit(*data, **settings)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "lans"])
@pytest.mark.parametrize("compress", [None, "topk(0.3)", "randk(0.3)"])
@pytest.mark.parametrize(
    ("step", "split", "saved_step"),
    [(2, "train", None), (4, "train", 3), (5, "test", 3), (6, "train", 5), (12, "validation", 10)],
)
def test_an_interrupted_run_ends_as_a_whole_one(
    tmp_path, optimizer, compress, step, split, saved_step
):
    run = {"optimizer": optimizer, "compress": compress, "steps": 12, "snapshot_every": 3}
    run |= {"validation": HELD_OUT, "test": HELD_OUT}
    dense().fit(X, Y, out=tmp_path / "whole", **run)
    stop_early(dense(), X, Y, step=step, split=split, out=tmp_path / "parts", **run)
    resumed = dense()
    resumed.fit(X, Y, out=tmp_path / "parts", resume=True, **run)
    assert resumed["GDAll2All#2"].run_count == 12 - (saved_step or 0)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


@pytest.mark.parametrize("compress", ["topk(0.5)", "randk(0.5)"])
def test_five_and_five_steps_are_ten(device, compress, tmp_path):
    run = {"backend": device, "compress": compress, "steps": 10, "snapshot_every": 5}
    forked(**run).fit(*pictures(), out=tmp_path / "whole")
    stop_early(forked(**run), *pictures(), step=7, out=tmp_path / "parts")
    forked(**run).fit(*pictures(), out=tmp_path / "parts", resume=True)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


def test_a_run_resumes_on_another_backend(kernel_device, tmp_path):
    run = {"compress": "randk(0.5)", "steps": 10, "snapshot_every": 1}
    whole, resumed = forked(**run), forked(**run)
    whole.fit(*pictures(), snapshot_every=None)
    stop_early(forked(**run), *pictures(), step=4, out=tmp_path)
    stop_early(forked(**run), *pictures(), step=7, out=tmp_path, resume=True, backend=kernel_device)
    resumed.fit(*pictures(), out=tmp_path, resume=True)
    for name, values in weights_of(whole).items():
        np.testing.assert_allclose(weights_of(resumed)[name], values, atol=1e-5)


def test_a_second_fit_resumes_in_a_new_workflow_or_in_its_own(tmp_path):
    def pretrained():
        workflow = dense()
        workflow.fit(*HELD_OUT)
        return workflow

    pretrained().fit(X, Y, epochs=2, out=tmp_path / "whole")
    stopped = pretrained()
    stop_early(stopped, X, Y, step=8, epochs=2, out=tmp_path / "own")
    shutil.copytree(tmp_path / "own", tmp_path / "new")
    for name, workflow in {"own": stopped, "new": dense()}.items():
        workflow.fit(X, Y, epochs=2, out=tmp_path / name, resume=True)
        assert outcome(tmp_path / name) == outcome(tmp_path / "whole")


def test_a_hand_wired_run_resumes(tmp_path):
    ByHand().fit(X, epochs=2, out=tmp_path / "whole")
    ByHand().fit(X, epochs=1, out=tmp_path / "parts")
    ByHand().fit(X, epochs=2, out=tmp_path / "parts", resume=True)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


def test_resuming_after_the_end_changes_nothing(tmp_path):
    run = {"steps": 7, "compress": "topk(0.3)", "out": tmp_path}
    history, files = dense(**run).fit(X, Y), files_of(tmp_path)
    assert dense(**run).fit(X, Y, resume=True, compress=" topk( 0.30 )", feedback="ef") == history
    assert files_of(tmp_path) == files


def test_a_finished_run_can_be_made_longer_and_loses_its_result_at_once(tmp_path, caplog):
    whole, longer, has_result = dense(schedule=level), dense(schedule=level), []
    whole.fit(X, Y, steps=10)
    dense(schedule=level).fit(X, Y, steps=3, out=tmp_path)
    Spy(longer, lambda _: has_result.append((tmp_path / "result.json").exists()))
    history = longer.fit(X, Y, steps=10, out=tmp_path, resume=True)
    assert has_result == [False] * 7
    assert [record["step"] for record in history] == [3, 5, 10]
    assert outcome(tmp_path)[0]["weights_sha256"] == whole.result["weights_sha256"]
    assert caplog.messages == ["Going on although the saved run has steps 3, and this one 10"]


def test_whichever_file_finds_the_disk_full_the_run_resumes(tmp_path, monkeypatch):
    """So it also does after a kill between any two files."""
    run, replace = {"steps": 7, "snapshot_every": 3, "validation": HELD_OUT}, Path.replace
    dense().fit(X, Y, out=tmp_path / "whole", **run)
    room = 0

    def replace_while_there_is_room(partial, path):
        nonlocal room
        if path.name in FILES and (room := room - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left")
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", replace_while_there_is_room)
    for files in range(12):  # metrics; twice (last, metrics, best, last, metrics); result
        folder, room = tmp_path / str(files), files
        with pytest.raises(JariloError, match="No space left"):
            dense().fit(X, Y, out=folder, **run)
        room = 99
        dense().fit(X, Y, out=folder, resume=True, **run)
        assert outcome(folder) == outcome(tmp_path / "whole")
        for name in FILES[:2]:
            ours, theirs = (weights_of(load(x / name)) for x in (folder, tmp_path / "whole"))
            np.testing.assert_equal(ours, theirs)


def test_a_run_that_left_only_its_best_snapshot_gets_its_last(tmp_path):
    dense().fit(X, Y, out=tmp_path, validation=HELD_OUT)
    files = files_of(tmp_path)
    for name in FILES[1:]:
        (tmp_path / name).unlink()
    dense().fit(X, Y, out=tmp_path, validation=HELD_OUT, resume=True)
    assert files_of(tmp_path) == files


def test_what_a_kill_has_left_is_cleared_away(tmp_path):
    left = [tmp_path / name for name in (f".{'0a' * 16}.partial", ".lock", ".notes.partial")]
    for path in left:
        path.touch()
    dense().fit(X, Y, out=tmp_path)
    assert [path.exists() for path in left] == [False, False, True]


@pytest.mark.parametrize("resume", [False, True])
def test_a_second_run_cannot_enter_the_folder(tmp_path, monkeypatch, resume):
    def intrude(loader):
        with pytest.raises(JariloError, match="is in use by another run"):
            dense().fit(X, Y, out=tmp_path, resume=resume)

    monkeypatch.setattr(locks, "_PATIENCE_SECONDS", 0)
    spy = Spy(workflow := dense(), intrude)
    workflow.fit(X, Y, steps=6, out=tmp_path)
    assert spy.run_count == 6


def test_a_run_of_format_1_always_resumes(tmp_path):
    shutil.copy(Path(__file__).with_name("format-1.safetensors"), tmp_path / "last.safetensors")
    images = (np.arange(27 * 48).reshape(27, 6, 4, 2) ** 2 % 251).astype(np.uint8)
    run = {"compress": "topk(0.5)", "steps": 10, "schedule": lambda _: lambda t: (10 - t) / 9}
    whole, resumed = forked(**run), forked(**run)

    def link_as_released(*arguments):
        update = type(whole).link_update(whole, *arguments)
        update.lower_bound = update.upper_bound = update.norm_decay = None
        return update

    whole.link_update = link_as_released
    whole.fit(images, np.arange(27, dtype=np.uint8) % 3, lr=0.02)
    resumed.fit(images, np.arange(27, dtype=np.uint8) % 3, out=tmp_path, resume=True)
    assert resumed["Encoder"].run_count == 5
    for name, values in weights_of(whole).items():
        np.testing.assert_allclose(weights_of(resumed)[name], values, atol=1e-5)


def test_a_run_resumes_with_labels_of_another_width(tmp_path):
    dense().fit(X, Y.astype(np.int64), epochs=2, out=tmp_path / "whole")
    stop_early(dense(), X, Y.astype(np.int32), step=7, epochs=2, out=tmp_path / "parts")
    dense().fit(X, Y.astype(np.uint8), epochs=2, out=tmp_path / "parts", resume=True)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("label", "stored"), [(7, struct.pack("<q", 7)), ("é", b'"\\u00e9"')])
def test_the_checksum_of_the_data_is_as_documented(order, label, stored):
    rows = 1500  # more than are read at once
    split = Split(np.ones((rows, 2), f"{order}f4"), [label] * rows)
    checksum = zlib.crc32(struct.pack("<f", 1) * 2 * rows + stored * rows)
    assert fingerprint(split) == {"samples": rows, "crc32": f"{checksum:08x}"}


# Refusals


@pytest.mark.parametrize("setting", ["resume", "tensorboard"])
def test_a_setting_that_needs_a_folder_leaves_the_result(setting):
    workflow = dense()
    workflow.fit(X, Y)
    result = dict(workflow.result)
    with pytest.raises(JariloError, match=f"{setting} needs out"):
        workflow.fit(X, Y, **{setting: True})
    assert result and workflow.result == result


def assert_refused(workflow, folder, cause, inputs=X, **settings):
    """Neither the folder nor a model that has learnt something else may change."""
    workflow.fit(*blobs(12, seed=2))
    files, predictions = files_of(folder), workflow.predict(X)
    with pytest.raises(JariloError, match=cause):
        workflow.fit(inputs, Y, **{"out": folder, "resume": True, "steps": 9, **settings})
    assert files_of(folder) == files
    np.testing.assert_array_equal(workflow.predict(X), predictions, strict=True)


@pytest.fixture
def folder(tmp_path):
    dense().fit(X, Y, steps=7, out=tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"resume": False}, "holds a run already"),
        ({"batch_size": 4}, "the saved run has batch_size 8, and this one 4"),
        ({"optimizer": "sgd"}, "optimizer lans, and this one sgd"),
        ({"compress": "topk(1)"}, r"compress none, and this one topk\(1\)"),
        ({"dtype": "float64"}, "dtype float32"),
        ({"seed": 1}, "seed 0"),
        ({"shuffle": False}, "shuffle True"),
        ({"steps": 6}, "has made 7 steps, and this one has 6"),
        ({"validation": HELD_OUT}, "validation data none"),
        ({"inputs": np.where(X[35, 2] == X, 0, X)}, "training data of 37 samples"),
    ],
)
def test_other_settings_are_refused(folder, settings, cause):
    assert_refused(dense(), folder, cause, **settings)


def test_other_feedback_is_refused(tmp_path):
    dense().fit(X, Y, out=tmp_path, compress="topk(1)")
    assert_refused(dense(), tmp_path, "feedback is none", compress="topk(1)", feedback="none")


def test_a_run_cannot_end_at_a_step_that_was_saved_unjudged(tmp_path):
    stop_early(dense(), X, Y, step=4, out=tmp_path, snapshot_every=3)
    assert_refused(dense(), tmp_path, "under way at step 3", steps=3)


def test_another_net_is_refused(folder):
    assert_refused(dense(hidden=9), folder, r"All2All has outputs \[9\], but the saved one \[8\]")
    assert_refused(dense(normalization="none"), folder, "normalization standard")
    deeper = dense()
    All2All(deeper, outputs=3)(deeper.layers[-1])
    assert_refused(deeper, folder, "the net has 3 layers, but the saved one 2")


def test_hand_wired_and_derived_runs_do_not_mix(tmp_path):
    standard = dense(outputs=4, optimizer="sgd")
    standard.fit(X, out=tmp_path / "standard")
    ByHand().fit(X, out=tmp_path / "by hand")
    with pytest.raises(JariloError, match=r"has the parameters All2All.weights, .*All2All#2"):
        ByHand().fit(X, out=tmp_path / "standard", resume=True)
    with pytest.raises(JariloError, match="hand-wired"):
        standard.fit(X, out=tmp_path / "by hand", resume=True)


@pytest.mark.parametrize("kept", [0, 5, 500, -1])
def test_a_truncated_snapshot_is_refused(folder, kept):
    path = folder / "last.safetensors"
    path.write_bytes(path.read_bytes()[:kept])
    assert_refused(dense(), folder, "not a readable snapshot")


def test_no_missing_or_mistyped_value_gets_through(folder):
    path = folder / "last.safetensors"
    whole = read_snapshot(path)
    for name in whole:
        lacking = {n: x for n, x in whole.items() if n != name}
        is_later = name in ("earlier_steps", "units/Decision/collapse")  # than release 0.1
        for damaged in [{**whole, name: "text"}] + [lacking] * (not is_later):
            write_snapshot(path, damaged)
            assert_refused(dense(), folder, "cannot resume")


def test_a_saved_model_is_no_run(tmp_path):
    dense().save(tmp_path / "last.safetensors")
    assert_refused(dense(), tmp_path, "holds a model, but no run")


@pytest.mark.parametrize("name", ["result.json", "metrics.jsonl"])
def test_the_remains_of_a_run_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert_refused(dense(), tmp_path, "holds a run already", resume=False)
    assert_refused(dense(), tmp_path, "there is no snapshot")


def test_a_refused_fit_makes_no_folder(tmp_path):
    with pytest.raises(JariloError, match="none of the classes"):
        dense().fit(X, Y, test=(X, Y + 3), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_folder_that_cannot_be_written_is_found_before_training(tmp_path):
    (tmp_path / "file").touch()
    spy = Spy(workflow := dense(), lambda _: None)
    with pytest.raises(JariloError, match="cannot write"):
        workflow.fit(X, Y, out=tmp_path / "file" / "run")
    assert spy.run_count == 0
