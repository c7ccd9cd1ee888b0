import json
from collections import defaultdict

import numpy as np
import pytest

from jarilo import JariloError, StandardWorkflow, Unit, Workflow
from jarilo.cluster import run_in_threads
from jarilo.profiling import recorder, trace
from jarilo.profiling.figures import Worker
from jarilo.units import All2All, TokenEmbedding, TokenPooling
from tests.workflows.nets import blobs, dense, interrupt

X, Y = blobs(32)


def profiled(**settings):
    workflow = dense()
    workflow.fit(X, Y, **{"test": blobs(24), "steps": 8, "profile": True, **settings})
    return workflow


def slices(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


def multiply_adds(phase):
    kernels = (kernel for unit in phase.units for kernel in unit.kernels)
    return sum(x.multiply_adds for x in kernels) + sum(x.host_multiply_adds for x in phase.units)


def check_nesting(events):
    tracks = defaultdict(list)
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        ends, start = tracks[event["pid"], event["tid"]], round(1000 * event["ts"])
        while ends and ends[-1] <= start:
            ends.pop()
        ends.append(start + round(1000 * event["dur"]))
        assert ends == sorted(ends, reverse=True)
        assert len(ends) == (2 if event["cat"] == "kernel" else 1)


def test_padding_counts_as_no_work(device):
    workflow = StandardWorkflow(input_shape=8, input_dtype="int32", progress=False)
    tokens = TokenEmbedding(workflow, n_ids=5, outputs=6)(workflow.input)
    TokenPooling(workflow)(All2All(workflow, outputs=2)(tokens))
    ids = np.tile([1, 2, 3, -1, -1, -1, -1, -1], (4, 1))
    workflow.fit(ids, [0, 1, 0, 1], steps=2, profile=True, backend=device)
    assert multiply_adds(workflow.profile.workers[0].phases[0]) == pytest.approx(3 * 12 * 6 * 2)


def test_a_run_is_profiled_and_not_changed(device):
    workflow, plain = profiled(backend=device), profiled(backend=device, profile=False)
    assert workflow.result["weights_sha256"] == plain.result["weights_sha256"]
    assert plain.profile is None
    assert workflow.runner is None and getattr(device, "watcher", None) is None

    training, evaluation = workflow.profile.workers[0].phases
    # Two epochs, each with three minibatches of evaluation.
    assert (training.name, training.count, training.is_warm) == ("training", 3, True)
    assert (evaluation.name, evaluation.count, evaluation.is_warm) == ("evaluation", 5, True)
    first, second = 8 * 4 * 8, 8 * 8 * 3
    assert multiply_adds(training) == pytest.approx(2 * first + 3 * second)
    assert multiply_adds(evaluation) == pytest.approx(first + second)
    assert "LANSUpdate" in {x.name for x in training.units} - {x.name for x in evaluation.units}

    kernels = [kernel for unit in training.units for kernel in unit.kernels]
    assert bool(kernels) == (device.backend != "numpy")
    assert all(kernel.ms > 0 and kernel.bytes > 0 for kernel in kernels)
    events = slices(workflow.profile.trace)
    check_nesting(events)
    assert {x["name"] for x in events if x["cat"] == "kernel"} >= {x.name for x in kernels}


def test_the_folder_gets_the_figures_and_the_trace(tmp_path):
    profile = profiled(out=tmp_path / "run").profile
    assert profile.trace == tmp_path / "run" / "trace.json"
    saved = json.loads((tmp_path / "run" / "profile.json").read_text())
    assert [Worker.from_json(worker) for worker in saved["workers"]] == profile.workers


def test_a_trace_that_cannot_be_written_costs_nothing_else(tmp_path, caplog):
    (tmp_path / "trace.json").mkdir()
    workflow = profiled(out=tmp_path)
    assert "The profile is not saved" in caplog.text
    assert workflow.result["steps"] == 8 and "All2All" in str(workflow.profile)


def test_a_short_run_shows_its_warm_up():
    assert "Training step (mean of 3, all warm-up)" in str(profiled(steps=3).profile)


def test_a_step_of_several_minibatches_counts_once():
    training = profiled(accumulate=2).profile.workers[0].phases[0]
    assert (training.count, multiply_adds(training)) == (3, 2 * 256 + 3 * 192)


def test_a_resumed_run_warms_up_again(tmp_path):
    profiled(out=tmp_path, profile=False)
    assert profiled(out=tmp_path, steps=20, resume=True).profile.workers[0].phases[0].count == 7


def test_a_long_run_keeps_a_bounded_trace(monkeypatch):
    events = slices(profiled(steps=40).profile.trace)
    assert {x["args"]["number"] for x in events if x["args"]["phase"] == "training"} == {
        *range(1, 16)
    }
    monkeypatch.setattr(trace, "MAX_EVENTS", 30)
    assert 20 < len(slices(profiled().profile.trace)) <= 30


def test_ctrl_c_leaves_a_profile():
    workflow = interrupt(dense(), step=11)
    with pytest.raises(KeyboardInterrupt):
        workflow.fit(X, Y, steps=20, profile=True)
    assert workflow.profile.trace.is_file() and workflow.runner is None
    assert workflow.profile.workers[0].phases[0].count == 11 - 5


def test_several_workers_share_one_trace():
    first, second = run_in_threads(2, lambda group: profiled(workers=group))
    assert len(first.profile.workers) == 2 and not second.profile.workers
    assert "worker 1" in str(first.profile)
    events = slices(first.profile.trace)
    check_nesting(events)
    assert {event["pid"] for event in events} == {1, 2}


def test_a_device_is_profiled_by_one_run_at_a_time(kernel_device):
    workflow = Workflow()
    workflow.end_point.link_from(Unit(workflow).link_from(workflow.start_point))
    workflow.initialize(kernel_device)
    first, second = (recorder.Recorder(workflow, None, trace.Trace()) for _ in range(2))
    with first.recording(), pytest.raises(JariloError, match="another run"), second.recording():
        pass


@pytest.mark.parametrize(
    ("span", "free"), [((0, 10), 6), ((2, 6), 1), ((3, 4), 0), ((8, 9), 1), ((0, 2), 2)]
)
def test_the_host_is_charged_only_while_no_kernel_runs(span, free):
    assert recorder._free_seconds(span, [(2, 4), (5, 7)]) == free
