"""Accumulation and clipping as settings of a run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jarilo import JariloError, StandardWorkflow
from jarilo.errors import DivergenceError
from jarilo.units import GradientCompressor
from tests.workflows.nets import ByHand, Spy, blobs, dense, level, weights_of

# An epoch has steps of 12, 12 and 5 samples.
X, Y = blobs(29)
RUN = {"batch_size": 12, "dtype": "float64"}


def assert_same_weights(first, second):
    for name, values in weights_of(first).items():
        assert_allclose(values, weights_of(second)[name], rtol=0, atol=1e-12)


@pytest.mark.parametrize("accumulate", [2, 5, 12])
@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "sgd", "epochs": 2},
        {"optimizer": "lamb", "steps": 7, "max_grad_norm": 0.3, "compress": "topk(0.5)"},
    ],
    ids=["sgd", "clipped and compressed"],
)
def test_the_minibatches_of_a_step_equal_one_batch(accumulate, settings):
    whole, parts = dense(**RUN, **settings), dense(**RUN, **settings, accumulate=accumulate)
    histories = [workflow.fit(X, Y, test=blobs(7)) for workflow in (whole, parts)]
    assert parts.input.output.shape[0] == -(-12 // accumulate)
    assert_same_weights(parts, whole)
    assert histories[1] == [pytest.approx(record, rel=1e-12) for record in histories[0]]
    assert parts.decision.stopwatch.steps == parts.result["steps"] == whole.result["steps"]
    for compressor in parts.units_of(GradientCompressor):
        assert compressor.bytes_sent == whole["GradientCompressor"].bytes_sent


def test_a_device_accumulates_as_numpy_does(device):
    reference, workflow = dense(batch_size=24), dense(batch_size=24, accumulate=3)
    reference.fit(X, Y, epochs=2, optimizer="sgd", max_grad_norm=0.5)
    workflow.fit(X, Y, epochs=2, optimizer="sgd", max_grad_norm=0.5, backend=device)
    for name, values in weights_of(workflow).items():
        assert_allclose(values, weights_of(reference)[name], rtol=0, atol=1e-6)


@pytest.mark.parametrize("minibatch", range(1, 10))
def test_an_interrupted_run_resumes_bit_for_bit(tmp_path, minibatch):
    run = {**RUN, "accumulate": 3, "steps": 5, "compress": "topk(0.5)", "snapshot_every": 1}
    whole, broken, resumed = dense(**run), dense(**run), dense(**run)
    history = whole.fit(X, Y, out=tmp_path / "whole")

    def interrupt(loader):
        if loader.run_count == minibatch:
            raise KeyboardInterrupt

    Spy(broken, interrupt)
    with pytest.raises(KeyboardInterrupt):
        broken.fit(X, Y, out=tmp_path / "parts")
    assert resumed.fit(X, Y, out=tmp_path / "parts", resume=True) == history
    assert resumed.result["weights_sha256"] == whole.result["weights_sha256"]


@pytest.mark.parametrize("step", [1, 2, 4])
def test_a_stop_within_a_step_finishes_it(step):
    stopped, short = dense(**RUN, accumulate=3, schedule=level), dense(**RUN, schedule=level)
    Spy(stopped, lambda loader: loader.step == step and stopped.stop())
    history = stopped.fit(X, Y, steps=9)
    assert history == [pytest.approx(record) for record in short.fit(X, Y, steps=step)]
    assert_same_weights(stopped, short)


def test_a_resumed_run_may_clip_otherwise_but_not_accumulate_otherwise(tmp_path, caplog):
    dense().fit(X, Y, out=tmp_path)
    with pytest.raises(JariloError, match="accumulate none, and this one 2"):
        dense().fit(X, Y, out=tmp_path, resume=True, epochs=2, accumulate=2)
    dense().fit(X, Y, out=tmp_path, resume=True, epochs=2, max_grad_norm=1)
    assert "max_grad_norm none, and this one 1" in caplog.text


def test_a_clipped_step_has_the_length_that_was_asked_for():
    start, moved = dense(**RUN), dense(**RUN)
    start.fit(X, Y, steps=1, optimizer="sgd", lr=0)
    moved.fit(X, Y, steps=1, optimizer="sgd", lr=2, max_grad_norm=0.01, accumulate=2)
    steps = [values - weights_of(start)[name] for name, values in weights_of(moved).items()]
    assert np.linalg.norm(np.concatenate(steps, axis=None)) == pytest.approx(0.02)


def test_clipping_comes_before_feedback():
    workflow = dense()
    workflow.fit(X, Y, steps=3, max_grad_norm=1e-3, compress="topk(1)", feedback="ef")
    residual = workflow["GradientCompressor"].state()["residual"]
    assert 0 < np.linalg.norm(residual) <= 3e-3


def test_one_bad_minibatch_ends_the_run():
    def spoil(loader):
        if loader.run_count == 3:
            loader.minibatch_data.assign(np.nan)

    workflow = dense(accumulate=2, max_grad_norm=1)
    Spy(workflow, spoil)
    with pytest.raises(DivergenceError, match="at step 2"):
        workflow.fit(X, Y)


@pytest.mark.parametrize("name", ["accumulate", "max_grad_norm"])
def test_a_graph_that_cannot_serve_a_setting_is_refused(name):
    with pytest.raises(JariloError, match=f"without a unit for {name} 2"):
        ByHand().fit(X, **{name: 2})


def test_an_update_on_each_minibatch_is_refused():
    class Eager(StandardWorkflow):
        def link_update(self, gradients, *parents):
            update = super().link_update(gradients, *parents)
            update.gate_skip = ~self.loader.training
            return update

    with pytest.raises(JariloError, match="would run on each minibatch of a step"):
        dense(kind=Eager).fit(X, Y, accumulate=2)
