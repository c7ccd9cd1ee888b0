"""A run whose loss has climbed back to chance stops and says so. One that is only hard goes on."""

import numpy as np
import pytest

import jarilo
from jarilo import StandardWorkflow, Unit
from jarilo.cluster import run_in_threads
from jarilo.errors import DivergenceError
from jarilo.storage import read_snapshot
from jarilo.units import All2All
from tests.workflows.nets import QUIET, level

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(1024, 4))
TASKS = {
    "classes": (3, {}, ROWS[:, :3].argmax(1)),
    "smoothed classes": (3, {"label_smoothing": 0.2}, ROWS[:, :3].argmax(1)),
    "a rare class": (2, {}, ROWS[:, 0] > 1.3),
    "yes or no": (1, {"loss": "binary_cross_entropy"}, ROWS[:, 0] > 0.3),
    "several yeses": (2, {"loss": "binary_cross_entropy"}, (ROWS[:, :2] > 0.3).astype(float)),
    "values": (2, {}, 100 + ROWS[:, :2] * [1, 50]),
}


def net(outputs, **settings):
    wf = StandardWorkflow(input_shape=4, **{"batch_size": 32, **QUIET, **settings})
    All2All(wf, outputs=outputs)(All2All(wf, outputs=16, activation="relu")(wf.input))
    return wf


class Saboteur(Unit):
    """Kills the hidden ReLUs after one step, and may bring them back after another."""

    def __init__(self, wf, step, until=None):
        super().__init__(wf)
        self.steps, self.bias = (step, until), wf.layers[1].bias
        link_decision = wf.link_decision

        def link(evaluator, *parents):
            self.unlink_before()
            return link_decision(evaluator, self.link_from(*parents))

        wf.link_decision = link

    def run(self):
        loader = self.workflow.loader
        if loader.step_ended and loader.step in self.steps:
            self.bias.assign(self.bias.numpy() + (-100 if loader.step == self.steps[0] else 100))


@pytest.mark.parametrize("task", TASKS)
def test_a_collapse_stops_the_run_early(task):
    outputs, settings, targets = TASKS[task]
    wf = net(outputs, **settings)
    Saboteur(wf, 300)
    with pytest.raises(DivergenceError, match=r"collapsed: .* from step [23]\d\d .* than chance"):
        wf.fit(ROWS, targets, steps=1000)
    assert 500 < wf.loader.step < 700


@pytest.mark.parametrize("task", TASKS)
def test_chance_is_what_a_net_without_inputs_learns(task):
    outputs, settings, targets = TASKS[task]
    wf = net(outputs, **settings)
    history = wf.fit(np.zeros_like(ROWS), targets, steps=300, batch_size=1024)
    found = wf.decision.pass_scores.chance()
    assert found.loss == pytest.approx(history[-1]["train_loss"], rel=1e-3)


def test_a_rate_that_explodes_is_a_collapse(device):
    outputs, _, targets = TASKS["classes"]
    spike = {"schedule": lambda steps: lambda step: 1 if step < 100 else 1e5}
    with pytest.raises(DivergenceError, match="collapsed"):
        net(outputs, backend=device).fit(ROWS, targets, steps=200, optimizer="adamw", **spike)


def test_a_run_that_ends_soon_after_a_collapse_has_failed():
    wf = net(3)
    Saboteur(wf, 300)
    with pytest.raises(DivergenceError, match="collapsed"):
        wf.fit(ROWS, TASKS["classes"][2], steps=390)


def test_a_trained_model_outlives_a_second_fit_that_ruins_it():
    wf, targets = net(3), TASKS["classes"][2]
    wf.fit(ROWS, targets, epochs=5)
    before = wf.predict(ROWS)
    Saboteur(wf, 9)
    with pytest.raises(DivergenceError, match="collapsed"):
        wf.fit(ROWS, targets, epochs=5)
    np.testing.assert_array_equal(wf.predict(ROWS), before)


@pytest.mark.parametrize("every", [None, 7])
@pytest.mark.parametrize("step", [300, 319, 320])  # An epoch ends with step 320.
def test_the_last_good_snapshot_is_kept_and_goes_on(step, every, tmp_path):
    wf, targets = net(3), TASKS["classes"][2]
    Saboteur(wf, step)
    with pytest.raises(DivergenceError, match="collapsed"):
        wf.fit(ROWS, targets, steps=640, out=tmp_path, snapshot_every=every)
    saved = read_snapshot(tmp_path / "last.safetensors")["units/FullBatchLoader/step"]
    assert step - 130 < saved < step
    assert np.mean(jarilo.load(tmp_path).predict(ROWS).argmax(1) == targets) > 0.9
    assert net(3).fit(ROWS, targets, out=tmp_path, resume=True)[-1]["train_accuracy"] > 0.9
    assert not list(tmp_path.glob(".step*"))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("epochs", [1, 3])
def test_a_collapse_within_the_first_epoch_leaves_a_good_snapshot(epochs, workers, tmp_path):
    rows, targets = np.tile(ROWS, (8, 1)), np.tile(TASKS["classes"][2], 8)

    def collapse(group):
        wf = net(3)
        Saboteur(wf, 100)
        with pytest.raises(DivergenceError, match="collapsed"):
            wf.fit(rows, targets, epochs=epochs, out=tmp_path, workers=group)

    run_in_threads(workers, collapse)
    assert np.mean(jarilo.load(tmp_path).predict(ROWS).argmax(1) == targets[:1024]) > 0.6
    assert net(3).fit(rows, targets, out=tmp_path, resume=True)[-1]["train_accuracy"] > 0.85


@pytest.mark.parametrize("every", [1, 2, 5])
def test_a_snapshot_of_weights_that_are_exploding_is_not_the_last(every, tmp_path):
    spike = {"optimizer": "sgd", "schedule": lambda steps: lambda step: 1 if step < 205 else 200}
    with pytest.raises(DivergenceError, match="finite"):
        net(2).fit(ROWS, ROWS[:, :2], steps=400, out=tmp_path, snapshot_every=every, **spike)
    assert np.abs(jarilo.load(tmp_path).predict(ROWS) - ROWS[:, :2]).mean() < 0.2


def test_a_resumed_run_remembers_that_its_loss_had_fallen(tmp_path):
    targets = TASKS["classes"][2]
    net(3).fit(ROWS, targets, epochs=5, out=tmp_path)
    wf = net(3)
    Saboteur(wf, 161)
    with pytest.raises(DivergenceError, match="collapsed"):
        wf.fit(ROWS, targets, epochs=10, out=tmp_path, resume=True)
    assert np.mean(jarilo.load(tmp_path).predict(ROWS).argmax(1) == targets) > 0.9


def test_a_classifier_that_is_right_but_too_sure_goes_on():
    labels = np.where(np.arange(1024) % 20, TASKS["classes"][2], 0)
    wf = net(3)
    wf.fit(ROWS, labels, epochs=5)

    def sharpen():
        if wf.loader.step == 64:
            wf.layers[-1].weights.assign(1000 * wf.layers[-1].weights.numpy())

    link_decision = wf.link_decision

    def link(*arguments):
        decision = link_decision(*arguments)
        decision.before_evaluation = sharpen
        return decision

    wf.link_decision = link
    last = wf.fit(ROWS, labels, epochs=10)[-1]
    assert last["train_loss"] > 2 and last["train_accuracy"] > 0.85


def test_a_run_that_recovers_goes_on():
    wf = net(3)
    Saboteur(wf, 200, until=350)
    assert wf.fit(ROWS, TASKS["classes"][2], steps=1000)[-1]["train_accuracy"] > 0.9


@pytest.mark.parametrize(
    ("outputs", "targets", "settings"),
    [
        (3, RANDOM.integers(0, 3, 1024), {}),
        (2, RANDOM.random(1024) < 0.01, {}),
        (1, RANDOM.standard_cauchy(1024), {}),
        (1, ROWS[:, 0] + RANDOM.standard_t(1.5, 1024), {}),
        (3, TASKS["classes"][2], {"lr": 1e-6}),
        (3, np.arange(1024) // 342, {"shuffle": False, "schedule": level}),
    ],
    ids=["noise", "rare noise", "wild values", "outliers", "slow", "sorted"],
)
def test_a_hard_or_slow_run_goes_on(outputs, targets, settings):
    wf = net(outputs)
    wf.fit(ROWS, targets, steps=800, **settings)
    assert wf.result["steps"] == 800
