import numpy as np
import pytest

from jarilo.cluster import run_in_threads
from jarilo.units import All2All, GradientCompressor, GradientUnit
from jarilo.units import compressor as module
from jarilo.workflows import StandardWorkflow
from jarilo.workflows.loop import overlap

X = np.random.default_rng(0).standard_normal((32, 20))


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr(module, "_LEAST_BUCKET", 100)


def train(group, **settings):
    workflow = StandardWorkflow(input_shape=(20,))
    x = All2All(workflow, outputs=20, activation="relu")(workflow.input)
    All2All(workflow, outputs=2)(All2All(workflow, outputs=20, activation="relu")(x))
    settings |= {"backend": "numpy", "epochs": 2, "batch_size": 8, "compress": "topk(0.1)"}
    workflow.fit(X, (X[:, 0] > 0) * 1, workers=group, validation=0.25, progress=False, **settings)
    return workflow


def test_a_bucket_leaves_before_the_last_gradient_unit_runs(monkeypatch):
    events, run = [], GradientUnit.run

    def noting(unit):
        if unit.workflow.group.rank == 0:
            events.append(unit.workflow.group.bytes_sent)
        run(unit)

    monkeypatch.setattr(GradientUnit, "run", noting)
    (compressor,) = run_in_threads(2, train)[0].units_of(GradientCompressor)
    assert events[2] - events[1] == len(compressor.messages()[1])


def test_buckets_do_not_change_the_weights(monkeypatch):
    early = run_in_threads(2, train)[0].parameters()
    monkeypatch.setattr(overlap, "link_starters", lambda *_: None)
    for name, late in run_in_threads(2, train)[0].parameters().items():
        np.testing.assert_array_equal(early[name].numpy(), late.numpy())


@pytest.mark.parametrize("settings", [{"accumulate": 2}, {"max_grad_norm": 1.0}])
def test_nothing_leaves_early_that_another_unit_has_yet_to_see(settings):
    workflow = run_in_threads(2, lambda group: train(group, **settings))[0]
    assert not workflow.units_of(module.BucketStarter)
