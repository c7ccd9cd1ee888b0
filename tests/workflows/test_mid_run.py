"""A unit's call of `predict` leaves the fit as it would have been, or is refused."""

import pytest

from jarilo import StandardWorkflow, Unit
from jarilo.errors import GraphError
from tests.workflows.nets import blobs, dense

X, Y = blobs()


def fitted(after, backend="numpy", **settings):
    class Predictor(Unit):
        def run(self):
            self.workflow.predict(-X, **settings)

    class Watched(StandardWorkflow):
        def link_evaluator(self, last):
            evaluator = super().link_evaluator(last)
            if after == "layers":
                evaluator.link_from(Predictor(self).link_from(last))
            return evaluator

        def link_snapshotter(self, decision):
            parent = Predictor(self).link_from(decision) if after == "decision" else decision
            return super().link_snapshotter(parent)

    workflow = dense(kind=Watched)
    workflow.fit(X, Y, epochs=2, backend=backend)
    return workflow.result["weights_sha256"]


@pytest.mark.parametrize("backend", ["numpy", "ocl"])
def test_between_steps_it_changes_no_bit(backend):
    assert fitted("decision", backend) == fitted(None, backend)


def test_within_a_step_it_is_refused():
    with pytest.raises(GraphError, match=r"Predictor calls predict in the middle.*from Decision"):
        fitted("layers")


def test_it_takes_no_settings_of_its_own():
    with pytest.raises(GraphError, match="no batch_size"):
        fitted("decision", batch_size=2)
