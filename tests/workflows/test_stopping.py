"""However a fit is ended, it reports and saves its final weights."""

import numpy as np
import pytest

import jarilo
from jarilo import Bool, StandardWorkflow, Unit
from tests.workflows.nets import Spy, blobs, dense, level, weights_of

X, Y = blobs()
SETS = {"validation": blobs(20, seed=1), "test": blobs(9, seed=2)}


def stop(workflow):
    workflow.stop()


def complete(workflow):
    workflow.decision.complete <<= True


def open_the_end(workflow):
    workflow.end_point.gate_block = Bool()


@pytest.mark.parametrize("sets", [{}, SETS], ids=["alone", "evaluated"])
@pytest.mark.parametrize("step", [2, 4, 6])
@pytest.mark.parametrize("end", [stop, complete, open_the_end])
def test_a_stopped_fit_is_a_shorter_one(end, step, sets, tmp_path):
    stopped, shorter = dense(schedule=level, lr=0.02), dense(schedule=level, lr=0.02)
    Spy(stopped, lambda loader: loader.step >= step and end(stopped))
    history = stopped.fit(X, Y, **sets, epochs=5, out=tmp_path)
    assert history == shorter.fit(X, Y, **sets, steps=step)
    assert stopped.result["weights_sha256"] == shorter.result["weights_sha256"]
    np.testing.assert_equal(weights_of(jarilo.load(tmp_path)), weights_of(shorter))


@pytest.mark.parametrize("step", [3, 4])
@pytest.mark.parametrize("end", [stop, complete])
def test_the_last_unit_of_a_step_may_stop_it(end, step):
    class Stopping(StandardWorkflow):
        def link_snapshotter(self, *parents):
            snapshotter = super().link_snapshotter(*parents)
            Unit(self).link_from(snapshotter).run = lambda: self.loader.step == step and end(self)
            return snapshotter

    history = dense(kind=Stopping, schedule=level, lr=0.02).fit(X, Y, **SETS, epochs=5)
    assert history == dense(schedule=level, lr=0.02).fit(X, Y, **SETS, steps=step)


def test_a_stop_before_the_first_step_makes_one():
    workflow = dense()
    Unit(workflow, name="A").link_from(workflow.start_point).run = workflow.stop
    assert [record["step"] for record in workflow.fit(X, Y, **SETS, epochs=5)] == [1]


def test_a_stopped_fit_resumes_to_the_same_weights(tmp_path):
    stopped, resumed, whole = dense(), dense(), dense()
    Spy(stopped, lambda loader: loader.step == 6 and stopped.stop())
    stopped.fit(X, Y, **SETS, epochs=3, out=tmp_path)
    resumed.fit(X, Y, **SETS, epochs=3, out=tmp_path, resume=True)
    whole.fit(X, Y, **SETS, epochs=3)
    assert resumed.result["weights_sha256"] == whole.result["weights_sha256"]
