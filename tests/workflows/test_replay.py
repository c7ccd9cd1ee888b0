"""Training from recorded launches learns what the units themselves do, bit for bit."""

from jarilo import AcceleratedUnit
from jarilo.units import GDAll2All, Layer
from tests.workflows.nets import ByHand, Spy, blobs
from tests.workflows.test_layer_modes import normalized


def fitted(workflow, *data, replayed, **settings):
    workflow.sync_run = not replayed
    history = workflow.fit(*data, backend="ocl", epochs=4, **settings)
    counts = [unit.run_count for unit in workflow]
    return workflow.result["weights_sha256"], list(history), counts


def test_layers_are_replayed_in_training_and_in_judging(monkeypatch):
    calls, run = [], AcceleratedUnit.run
    monkeypatch.setattr(AcceleratedUnit, "run", lambda unit: calls.append(unit) or run(unit))
    workflow, data = normalized(), blobs()
    replayed = fitted(workflow, *data, replayed=True, test=data)
    for unit in {*workflow.units_of(Layer), *workflow.units_of(GDAll2All)} - {workflow.input}:
        assert calls.count(unit) <= 4 < unit.run_count
    assert replayed == fitted(normalized(), *data, replayed=False, test=data)


def test_a_gradient_unit_with_its_own_rule_follows_a_changed_rate():
    class Slowing(ByHand):
        def create_workflow(self):
            super().create_workflow()
            self.input, [gd] = self.loader, self.units_of(GDAll2All)
            Spy(self, lambda loader: loader.step == 9 and setattr(gd, "learning_rate", 0.0))

    inputs, _ = blobs()
    slowed = fitted(Slowing(), inputs, replayed=True)
    assert slowed == fitted(Slowing(), inputs, replayed=False)
    assert slowed[0] != fitted(ByHand(), inputs, replayed=True)[0]
