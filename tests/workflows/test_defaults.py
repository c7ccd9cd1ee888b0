"""Default settings train, at any length. `benchmarks.optimizers` is the long version."""

from functools import partial

import numpy as np
import pytest
from sklearn import datasets, model_selection

from benchmarks.unlike_nets import Trial, dense, fashion, residual
from jarilo import StandardWorkflow, load
from jarilo.data import Dataset, Split
from jarilo.units import All2All, BatchNorm
from tests.workflows.nets import QUIET, blobs, level
from tests.workflows.nets import dense as small

TINY = partial(fashion, 20_000, 4)


@pytest.mark.parametrize(
    "trial",
    [Trial(dense(32, 32), 8, 16, TINY), Trial(dense(32, norm=BatchNorm), 12, 32, TINY)],
    ids=["relu", "BatchNorm"],
)
def test_a_long_run_ends_within_a_point_of_adamw(trial):
    least = trial.accuracy(optimizer="adamw", backend="ocl") - 0.01
    for optimizer in ("lans", "lamb"):
        assert trial.accuracy(optimizer=optimizer, backend="ocl") > least


def test_a_high_rate_that_never_falls_does_not_ruin_a_net():
    trial = Trial(dense(32, 32), 8, 16, TINY)
    assert trial.accuracy(lr=0.02, schedule=level, backend="ocl") > 0.65


def test_many_fits_in_a_row_do_not_ruin_a_net():
    data = TINY()
    wf = StandardWorkflow(input_shape=data.input_shape, backend="ocl", progress=False)
    All2All(wf, outputs=10)(dense(32, 32)(wf))
    scores = [wf.fit(data, steps=400, batch_size=16)[-1]["test_accuracy"] for _ in range(25)]
    assert scores[-1] > scores[0]


def test_a_model_remembers_how_long_it_has_trained(tmp_path):
    x, y = blobs(12_000)
    wf = small(steps=400)
    wf.fit(x, y, out=tmp_path)
    first = wf.settings.rate
    wf.save(tmp_path / "model")
    for model in (wf, load(tmp_path), load(tmp_path / "model")):
        model.fit(x, y, steps=1200, **QUIET)
        assert model.settings.rate == pytest.approx(first / 2, rel=0.06)


def test_only_layers_that_cannot_be_passed_by_lower_the_rate():
    def rate(body):
        wf = StandardWorkflow(input_shape=4, steps=3600)
        All2All(wf, outputs=3)(body(wf))
        wf.build(Dataset(Split(*blobs(12_000))))
        return wf.settings.rate

    assert (rate(dense(8)), rate(residual(8, 12)), rate(dense(*[8] * 15))) == (0.01, 0.01, 0.005)


def test_minibatches_without_the_rare_class_do_not_drown_it():
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 4))
    y = random.random(len(x)) < 1 / (1 + np.exp(6.5 - 2 * x[:, 0]))
    wf = StandardWorkflow(input_shape=4, backend="ocl", progress=False)
    All2All(wf, outputs=2)(dense(32, 32)(wf))
    last = wf.fit(x, y, test=0.5, epochs=6, batch_size=16)[-1]
    assert last["test_loss"] < 0.055 and last["test_auc"] > 0.9


@pytest.mark.parametrize("name", ["wine", "digits", "breast_cancer"])
def test_fit_alone_learns_a_small_table(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    right = []
    for train, test in model_selection.StratifiedKFold(3, shuffle=True, random_state=0).split(x, y):
        wf = StandardWorkflow(input_shape=x.shape[1], **QUIET)
        All2All(wf, outputs=len(set(y)))(dense(64)(wf))
        wf.fit(x[train], y[train])
        right += list(wf.predict(x[test]).argmax(1) == y[test])
    assert np.mean(right) >= 0.95


def test_patience_trains_however_far_off_the_limit_is():
    x, y = datasets.load_wine(return_X_y=True)
    wf = StandardWorkflow(input_shape=13, **QUIET)
    All2All(wf, outputs=3)(dense(16)(wf))
    last = wf.fit(x, y, validation=0.3, epochs=10**8, patience=5)[-1]
    assert last["validation_accuracy"] > 0.9 and last["step"] < 3000


def test_many_passes_over_a_small_noisy_table_do_not_learn_its_noise():
    x, y = datasets.load_diabetes(return_X_y=True)
    errors = {}
    for optimizer in ("adamw", "lans"):
        wf = StandardWorkflow(input_shape=10, optimizer=optimizer, batch_size=16, **QUIET)
        All2All(wf, outputs=1)(dense(64, 64)(wf))
        errors[optimizer] = wf.fit(x, y, test=0.4)[-1]["test_rmse"]
    assert errors["lans"] < 1.08 * errors["adamw"]


@pytest.mark.parametrize(
    ("samples", "batch_size", "epochs"),
    [(4, 128, 300), (1000, 128, 38), (5000, 128, 30), (200_000, 128, 10), (2_000_000, 128, 3)],
)
def test_the_length_follows_the_size_of_the_data(samples, batch_size, epochs):
    wf = StandardWorkflow(input_shape=1, batch_size=batch_size)
    All2All(wf, outputs=1)(wf.input)
    values = np.arange(samples, dtype=np.float32)[:, None]
    wf.build(Dataset(Split(values, values)))
    assert wf.settings.epochs == epochs
