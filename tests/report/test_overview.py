"""What a run leaves for a report and for TensorBoard."""

import base64
import io
import json
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from jarilo import JariloError, StandardWorkflow
from jarilo.cluster import run_in_threads
from jarilo.data import Dataset, Split
from jarilo.report.overview import Overview
from jarilo.storage import read_snapshot
from jarilo.units import All2All, Conv
from tests.workflows.nets import QUIET, ByHand, Spy, blobs, dense, interrupt, level

X, Y = blobs(50)
HELD = blobs(21, 1)[0], np.random.default_rng(0).integers(0, 3, 21)
LONG = {"epochs": 3, "batch_size": 1, "test": HELD}  # 150 steps


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(png))))


def curve_of(folder):
    return [(point["step"], point["loss"]) for point in Overview.read(folder).curve]


def scalars_of(folder):
    """Nothing is purged, so that a repeat would show."""
    reader = EventAccumulator(str(folder / "tensorboard"), purge_orphaned_data=False).Reload()
    return {x: [(e.step, e.value) for e in reader.Scalars(x)] for x in reader.Tags()["scalars"]}


def matrix_of(findings):
    matrix = np.zeros((len(findings["classes"]),) * 2, int)
    for truth, guess, count in findings["confusion"]:
        matrix[truth, guess] = count
    return matrix


def test_findings_agree_with_predict_and_the_run_is_unchanged(tmp_path, device):
    workflow, plain = dense(backend=device), dense(backend=device)
    workflow.fit(X, Y, test=HELD, epochs=4, out=tmp_path)
    plain.fit(X, Y, test=HELD, epochs=4)
    assert workflow.result["weights_sha256"] == plain.result["weights_sha256"]
    assert workflow.runner is None and getattr(workflow.device, "watcher", None) is None

    overview, shares = Overview.read(tmp_path), workflow.predict(HELD[0])
    expected = confusion_matrix(HELD[1], shares.argmax(1))
    np.testing.assert_array_equal(matrix_of(overview.findings), expected)
    wrong = np.flatnonzero(shares.argmax(1) != HELD[1])
    worst = wrong[np.argsort(-shares.max(1)[wrong])][:16]
    shown = overview.findings["mistakes"]
    assert [x["index"] for x in shown] == worst.tolist()
    np.testing.assert_allclose([x["badness"] for x in shown], shares.max(1)[worst], rtol=1e-5)
    assert shown[0]["cells"] == [f"{x:.6g}" for x in HELD[0][worst[0]]]
    times = {unit["name"]: unit["ms"] for unit in overview.times["units"]}
    assert overview.times["steps"] == 2 and times["LANSUpdate"] > 0 and "Decision" not in times


def test_a_point_is_the_mean_loss_since_the_one_before(tmp_path):
    workflow = dense(lr=0, shuffle=False, dtype="float64")
    workflow.fit(X, Y, **LONG, out=tmp_path)
    losses = np.tile(-np.log(workflow.predict(X)[np.arange(50), Y]), 3)
    ends = [0, 20, 40, 50, 70, 90, 100, 120, 140, 150]
    expected = [(end, losses[start:end].mean()) for start, end in pairwise(ends)]
    np.testing.assert_allclose(curve_of(tmp_path), expected, rtol=1e-9)


def test_workers_leave_what_one_does(tmp_path):
    run = {"test": HELD, "epochs": 2, "batch_size": 2, "dtype": "float64"}
    dense().fit(X, Y, **run, out=tmp_path / "one")
    run_in_threads(3, lambda group: dense().fit(X, Y, **run, workers=group, out=tmp_path / "all"))
    np.testing.assert_allclose(curve_of(tmp_path / "all"), curve_of(tmp_path / "one"), rtol=1e-6)
    one, every = (matrix_of(Overview.read(tmp_path / x).findings) for x in ("one", "all"))
    assert one.sum() == 21 and (one == every).all()


def test_a_resumed_run_has_no_gap_and_no_repeat(tmp_path):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    run = {**LONG, "snapshot_every": 38, "tensorboard": True}
    history = dense().fit(X, Y, **run, out=whole)

    def die(loader):
        if loader.step == 95:
            raise RuntimeError

    Spy(workflow := dense(), die)
    with pytest.raises(RuntimeError):
        workflow.fit(X, Y, **run, out=cut)
    assert read_snapshot(cut / "last.safetensors")["units/FullBatchLoader/step"] == 76
    assert scalars_of(cut)["loss/steps"][-1][0] == 90
    dense().fit(X, Y, **run, out=cut, resume=True)

    assert curve_of(cut) == curve_of(whole)
    scalars = scalars_of(cut)
    assert scalars == scalars_of(whole) and len(scalars) == 7
    np.testing.assert_allclose(scalars["loss/steps"], curve_of(whole), rtol=1e-6)
    expected = [(record["step"], record["test_accuracy"]) for record in history]
    np.testing.assert_allclose(scalars["accuracy/test"], expected, rtol=1e-6)


@pytest.mark.parametrize("reloads_between", [True, False])
def test_a_watching_tensorboard_follows_a_run_that_is_resumed_twice(tmp_path, reloads_between):
    run = {**LONG, "snapshot_every": 38, "tensorboard": True, "out": tmp_path, "resume": True}
    watcher = plugin_event_accumulator.EventAccumulator(str(tmp_path / "tensorboard"))
    for last_step in (45, 95):
        Spy(workflow := dense(), lambda loader, last=last_step: 1 / (int(loader.step) - last))
        with pytest.raises(ZeroDivisionError):
            workflow.fit(X, Y, **run)
        if reloads_between or last_step == 45:
            watcher.Reload()
    dense().fit(X, Y, **run)
    seen = [event.step for event in watcher.Reload().Tensors("loss/steps")]
    assert seen == [step for step, _ in curve_of(tmp_path)] and seen[-1] == 150


def test_a_damaged_or_unwritable_overview_does_not_end_a_run(tmp_path, caplog):
    dense(schedule=level).fit(X, Y, out=tmp_path)
    (tmp_path / "overview.json").unlink()
    (tmp_path / "overview.json").mkdir()
    assert len(dense(schedule=level).fit(X, Y, epochs=3, out=tmp_path, resume=True)) == 3
    assert "will lack the finer losses" in caplog.text and caplog.text.count("may lag") == 1


def test_an_interrupt_among_the_timed_steps_leaves_no_profiler_behind(tmp_path):
    workflow = interrupt(dense(), step=3)
    with pytest.raises(KeyboardInterrupt):
        workflow.fit(X, Y, out=tmp_path)
    assert workflow.runner is None and workflow.decision.observer is None


def test_tensorboard_needs_a_folder_and_its_package(monkeypatch):
    with pytest.raises(JariloError, match="tensorboard needs out"):
        dense().fit(X, Y, tensorboard=True)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(JariloError, match=r"pip install '\.\[tensorboard\]'"):
        dense(tensorboard=True)


def test_pictures_hold_the_samples_the_outputs_and_the_weights(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (5, 6, 4, 3), np.uint8)
    workflow = StandardWorkflow(input_shape=(6, 4, 3), **QUIET)
    conv = Conv(workflow, n_kernels=3, kx=3, ky=1, padding=(1, 0, 1, 0))(workflow.input)
    workflow.fit(images, test=(images[::-1], None), epochs=10, out=tmp_path)
    overview = Overview.read(tmp_path)
    second = overview.findings["reconstructions"][1]
    np.testing.assert_array_equal(pixels(second["target"]), images[3])
    made = workflow.predict(images)[3].clip(0, 255)
    np.testing.assert_allclose(pixels(second["output"]), made, atol=0.51)
    weights = conv.weights.numpy()[2].reshape(1, 3, 3)
    shades = 127.5 + 127.5 * weights / np.abs(weights).max()
    np.testing.assert_allclose(pixels(overview.filters["pictures"][2]), shades, atol=0.51)


def test_a_regression_is_in_the_targets_units(tmp_path):
    workflow = dense(outputs=1)
    workflow.fit(X, 1000 * X[:, 0], validation=(X[:9], 1000 * X[:9, 0]), out=tmp_path)
    expected = np.column_stack([1000 * X[:9, 0], workflow.predict(X[:9])])
    np.testing.assert_allclose(Overview.read(tmp_path).findings["points"], expected, rtol=1e-5)


def test_one_output_tells_two_classes_apart(tmp_path):
    workflow = StandardWorkflow(input_shape=4, loss="binary_cross_entropy", **QUIET)
    All2All(workflow, outputs=1)(workflow.input)
    labels = np.where(Y, "yes", "no")
    workflow.fit(X, labels, test=(X, labels), epochs=10, out=tmp_path)
    findings = Overview.read(tmp_path).findings
    assert findings["classes"] == ["no", "yes"]
    expected = confusion_matrix(Y > 0, workflow.predict(X).argmax(1))
    np.testing.assert_array_equal(matrix_of(findings), expected)


def test_classes_have_the_datas_names_and_filters_are_of_the_layer_that_runs_first(tmp_path):
    workflow = StandardWorkflow(input_shape=4, **QUIET)
    All2All(workflow, outputs=3)(All2All(workflow, outputs=5, name="First")(workflow.input))
    data = Dataset(Split(X, Y), Split(*HELD), class_names=["ant", "bee"])
    workflow.fit(data, epochs=2, out=tmp_path)
    overview = Overview.read(tmp_path)
    assert overview.findings["classes"] == ["ant", "bee", "2"]
    assert pixels(overview.filters["pictures"][0]).shape == (5, 4)


def test_a_hand_wired_graph_has_its_links(tmp_path):
    ByHand().fit(Dataset(Split(X), test=Split(X[:9])), out=tmp_path)
    saved = json.loads((tmp_path / "overview.json").read_text())
    units = saved["graph"]
    sources = {x["name"]: {units[place]["name"] for place in x["sources"]} for x in units}
    assert sources["Repeater"] == {"start_point", "Snapshotter"}
    assert sources["GDAll2All"] == {"EvaluatorMSE"}
    assert (saved["version"], len(saved["findings"]["points"])) == (1, 9)
