import numpy as np
import pytest

from jarilo import JariloError, Workflow, open_device
from jarilo.data import Dataset, Split
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.transforms import Normalizer
from jarilo.errors import DivergenceError
from jarilo.storage import read_snapshot
from jarilo.units import Decision, EvaluatorMSE, FullBatchLoader, Snapshotter

ZEROS = Split(np.zeros((3, 1)), np.zeros((3, 1)))


class Scripted:
    """A loop whose net answers what the test says, in minibatches of two samples and of one."""

    def __init__(self, *, validation=ZEROS, folder=None, every=None, **settings):
        self.workflow, plain = Workflow(), Normalizer.dividing(1)
        self.loader = FullBatchLoader(
            self.workflow,
            data=Dataset(ZEROS, validation, ZEROS),
            minibatch_size=2,
            encoding=Preprocessing({"input": plain}, {"output": plain}),
        )
        self.evaluator = EvaluatorMSE(self.workflow).link_attrs(
            self.loader, ("output", "minibatch_data"), ("target", "minibatch_targets"), "valid_rows"
        )
        self.decision = Decision(self.workflow, self.loader, self.evaluator, **settings)
        self.snapshotter = Snapshotter(self.workflow, self.decision, folder=folder, every=every)
        for unit in self.workflow.units:
            unit.initialize(open_device("numpy"))

    def step(self, error):
        self.loader.run()
        self.loader.minibatch_data.assign(error)
        for unit in (self.evaluator, self.decision, self.snapshotter):
            unit.run()

    def epoch(self, train=0, validation=0, test=0):
        for error in (train, train, validation, validation, test, test):
            self.step(error)
        return bool(self.decision.improved), bool(self.decision.complete)


def test_each_loss_is_a_mean_over_samples():
    loop = Scripted(max_epochs=1)
    for error in (2, 4) * 3:
        loop.step(error)
    rmse = pytest.approx(8**0.5)
    assert loop.decision.history == [
        {"epoch": 1, "step": 2, "train_loss": 4, "train_rmse": rmse}
        | {"validation_loss": 4, "validation_rmse": rmse, "test_loss": 4, "test_rmse": rmse}
    ]
    assert loop.decision.complete


def test_validation_alone_picks_the_best_epoch_and_ends_the_run(tmp_path):
    loop = Scripted(fail_iterations=1, folder=tmp_path)
    errors = [(9, 5, 1), (8, 6, 2), (9, 4, 9), (2, 4, 0), (1, 7, 0)]
    improved, complete = zip(*(loop.epoch(*epoch) for epoch in errors), strict=True)
    assert improved == (True, False, True, False, False)
    assert complete == (False, False, False, False, True)
    best, last = (read_snapshot(tmp_path / f"{name}.safetensors") for name in ("best", "last"))
    assert (len(best["Decision/history"]), len(last["Decision/history"])) == (3, 5)


def test_without_validation_no_epoch_is_the_best(tmp_path):
    loop = Scripted(validation=None, max_epochs=2, folder=tmp_path)
    for _ in range(4):
        loop.step(1)
    assert not loop.decision.improved
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"last.safetensors", "metrics.jsonl"}


def test_a_snapshot_that_falls_on_the_end_of_a_pass_waits_for_the_epochs_scores(tmp_path):
    loop, steps = Scripted(max_epochs=2, folder=tmp_path, every=1), []
    for _ in range(7):
        loop.step(1)
        steps.append(read_snapshot(tmp_path / "last.safetensors")["FullBatchLoader/step"])
    assert steps == [1, 1, 1, 1, 1, 2, 3]


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_a_loss_that_is_not_finite_ends_the_run_unsaved(split, tmp_path):
    loop = Scripted(max_epochs=1, folder=tmp_path)
    with pytest.raises(DivergenceError, match=f"the {split} loss is nan by step 2"):
        loop.epoch(**{split: np.nan})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "training cannot end"),
        ({"fail_iterations": 3, "validation": None}, "needs a validation set"),
        ({"max_epochs": 0}, "max_epochs must be at least 1"),
        ({"max_epochs": 1, "every": 0}, "every must be at least 1"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(JariloError, match=cause):
        Scripted(**settings)
