"""Whole runs on several workers, whose ranks are threads."""

import logging

import numpy as np
import pytest

from jarilo import JariloError, StandardWorkflow, load
from jarilo.cluster import RankError, run_in_threads
from jarilo.data import Dataset, Split
from jarilo.errors import DivergenceError
from jarilo.storage import read_snapshot
from jarilo.units import All2All, BatchNorm, Dropout, FullBatchLoader, GradientCompressor
from jarilo.units.control import progress
from jarilo.units.updates import Update
from tests.workflows.nets import QUIET, ByHand, Spy, blobs, dense, interrupt, level, weights_of

X, Y = blobs(17)


def fit_on(ranks, make=dense, prepare=None, data=(X, Y), **settings):
    """Each rank's workflow. `prepare(workflow, rank)` comes before the fit."""

    def work(group):
        workflow = make()
        if prepare is not None:
            prepare(workflow, group.rank)
        workflow.fit(*data, workers=group, **settings)
        return workflow

    return run_in_threads(ranks, work)


def hashes(workflows):
    return {workflow.result["weights_sha256"] for workflow in workflows}


def with_layer(kind):
    workflow = StandardWorkflow(input_shape=4, batch_size=8, **QUIET)
    hidden = All2All(workflow, outputs=6, activation="tanh")(workflow.input)
    All2All(workflow, outputs=3)(kind(workflow)(hidden))
    return workflow


# Following one worker


@pytest.mark.parametrize(
    ("ranks", "samples", "settings"),
    [
        (2, 17, {"batch_size": 16}),
        (2, 1, {}),
        (3, 17, {"optimizer": "sgd", "max_grad_norm": 0.1}),
        (3, 17, {"accumulate": 2, "optimizer": "adamw"}),
        (5, 17, {"batch_size": 3, "patience": 0}),
    ],
)
def test_dense_workers_follow_one(ranks, samples, settings):
    def make():
        return with_layer(Dropout)

    data = [Dataset(Split(X[:samples], Y[:samples]), Split(*blobs(7, 1)), Split(*blobs(11, 2)))]
    if samples == 1:
        data = [Dataset(Split(X[:1], X[:1, :3]), test=Split(X, X[:, :3]))]
    run = {"data": data, "epochs": 2, "dtype": "float64", **settings}
    (alone,), workers = fit_on(1, make, **run), fit_on(ranks, make, **run)
    assert len(hashes(workers)) == 1
    for name, values in weights_of(alone).items():
        np.testing.assert_allclose(weights_of(workers[-1])[name], values, rtol=1e-9, atol=1e-12)
    for workflow in workers:
        assert workflow.decision.history == [pytest.approx(x) for x in alone.decision.history]
        assert workflow.result["workers"] == ranks
        assert workflow.result["bytes_per_step"] == 8 * workflow.result["parameters"]


def test_the_sum_of_compressed_gradients_is_within_max_grad_norm():
    """With like samples, the workers' parts point the same way, and so their lengths add up."""
    data = np.tile(X[:2], (3, 1)), np.tile(X[:2, :3], (3, 1))
    run = {"steps": 2, "optimizer": "sgd", "dtype": "float64", "shuffle": False}
    run |= {"lr": 1, "max_grad_norm": 0.01}
    (alone,) = fit_on(1, data=data, **run)
    workers = fit_on(3, data=data, compress="identity", **run)
    for name, values in weights_of(alone).items():
        np.testing.assert_allclose(weights_of(workers[0])[name], values, rtol=1e-9, atol=1e-12)


def test_running_statistics_are_averaged_by_the_ranks_shares(tmp_path):
    def make():
        workflow = StandardWorkflow(input_shape=4, **QUIET)
        All2All(workflow, outputs=3)(BatchNorm(workflow)(workflow.input))
        return workflow

    run = {"batch_size": 5, "steps": 3}
    (alone,) = fit_on(1, make, **run)
    for workflow in *fit_on(2, make, out=tmp_path, **run), load(tmp_path):
        means = (each["BatchNorm"].running_mean.numpy() for each in (workflow, alone))
        np.testing.assert_allclose(*means, atol=1e-6)


@pytest.mark.parametrize(("stoppers", "steps"), [({0, 1, 2}, 2), ({1}, 3)])
def test_all_stop_together(stoppers, steps):
    def prepare(workflow, rank):
        Spy(workflow, lambda loader: rank in stoppers and loader.step == 2 and workflow.stop())

    workers = fit_on(3, prepare=prepare, steps=9, batch_size=2, test=blobs(5))
    assert [workflow.result["steps"] for workflow in workers] == [steps] * 3
    assert len(hashes(workers)) == 1


def test_one_rank_shows_the_scores_of_all(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_IN_LOG", 1e-9)
    run = {"steps": 8, "batch_size": 2, "progress": True}
    fit_on(1, **run)
    alone = capsys.readouterr().err.splitlines()
    fit_on(2, **run)
    assert capsys.readouterr().err.splitlines() == alone[4:] != []


# Drift


def test_drift_is_found_and_repaired(caplog):
    def prepare(workflow, rank):
        def nudge(loader):
            if (rank, loader.step) == (2, 3):
                workflow.layers[1].bias.mem[0] += 1e-6
                workflow.units_of(Update)[0].means[0].mem[...] *= 1.001

        Spy(workflow, nudge)

    with caplog.at_level(logging.INFO, "jarilo"):
        assert len(hashes(fit_on(3, prepare=prepare, epochs=3))) == 1
    assert caplog.messages == ["After step 3, rank 2 differed from rank 0, and took its state."]


# Snapshots


def interrupted(out, ranks, **run):
    with pytest.raises(KeyboardInterrupt):
        fit_on(ranks, prepare=lambda workflow, _: interrupt(workflow, step=6), out=out, **run)
    assert read_snapshot(out / "last.safetensors")["units/FullBatchLoader/step"] == 5


@pytest.mark.parametrize(
    "codec",
    [
        {"compress": "topk(0.25)"},
        {"compress": "topk(0.25)", "collective": "sharded"},
        {"compress": "randk(0.5)", "feedback": "ef21"},
    ],
)
def test_a_resumed_run_is_exact(tmp_path, codec):
    run = {"steps": 10, "snapshot_every": 5, **codec}
    whole = fit_on(3, **run, out=tmp_path / "whole")
    interrupted(tmp_path / "cut", 3, **run)

    def prepare(workflow, rank):  # Only rank 0 can see the folder.
        folder = tmp_path / ("cut" if rank == 0 else "elsewhere")
        workflow.defaults = workflow.defaults.override({"out": folder, "resume": True})

    resumed = fit_on(3, prepare=prepare, **run)
    assert resumed[0].layers[1].run_count == 5 and not (tmp_path / "elsewhere").exists()
    assert len(hashes(whole + resumed)) == 1
    assert resumed[0].decision.history == whole[0].decision.history


@pytest.mark.parametrize(("before", "after"), [(3, 2), (2, 1), (1, 3)])
def test_a_dense_run_resumes_on_any_number_of_workers(tmp_path, caplog, before, after):
    run = {"steps": 10, "snapshot_every": 5, "dtype": "float64"}
    (whole,) = fit_on(1, **run, out=tmp_path / "whole")
    interrupted(tmp_path, before, **run)
    history = fit_on(after, **run, out=tmp_path, resume=True)[0].decision.history
    assert history == [pytest.approx(record) for record in whole.decision.history]
    (note,) = caplog.messages
    assert f"had {before} worker" in note and f"this one has {after}." in note


@pytest.mark.parametrize(("before", "after"), [(3, 2), (2, 1), (1, 3)])
def test_the_sum_of_the_residuals_passes_to_other_workers(tmp_path, caplog, before, after):
    def residuals(workflows):
        return sum(x.units_of(GradientCompressor)[0].state()["residual"] for x in workflows)

    run = {"steps": 4, "compress": "topk(0.25)", "out": tmp_path, "schedule": level}
    saved = residuals(fit_on(before, **run))
    assert saved.any()
    np.testing.assert_allclose(residuals(fit_on(after, **run, resume=True)), saved, atol=1e-7)
    assert "residual" in caplog.messages[0]


# Refusals and failures


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"compress": "topk(0.5)"}, r"compress: none on ranks 0 and 2, but topk\(0.5\) on rank 1$"),
        ({"hidden": 9}, r"All2All's outputs: .*8.* on ranks 0 and 2, but .*9.* on rank 1$"),
        ({"data": Dataset(Split(X + 1, Y))}, "training data: of 17 samples with checksum"),
        ({"data": Dataset(Split(X, Y), test=Split(X, Y))}, "test data: none on ranks 0 and 2"),
        ({"normalization": "none"}, "the sum of the normalization's constants"),
        ({"epochs": 2}, "epochs: 1 on ranks 0 and 2, but 2 on rank 1"),
    ],
)
def test_ranks_that_disagree_are_refused(tmp_path, odd, cause):
    def work(group):
        workflow = dense(**{"data": Dataset(Split(X, Y)), **(odd if group.rank == 1 else {})})
        with pytest.raises(JariloError, match=f"^the ranks disagree on {cause}"):
            workflow.fit(workers=group, out=tmp_path)

    run_in_threads(3, work)
    assert not any(tmp_path.iterdir())


def test_a_gradient_unit_that_updates_is_refused():
    with pytest.raises(JariloError, match="apply_gradient=False"):
        fit_on(2, ByHand, data=[X])


def test_a_loader_that_would_serve_every_rank_the_whole_batch_is_refused():
    class OwnLoader(StandardWorkflow):
        def link_loader(self, *parents):
            self.loader = FullBatchLoader(self, data=Dataset(Split(X, Y)), encoding=self.encoding)
            return self.loader.link_from(*parents)

    with pytest.raises(JariloError, match="knows nothing of the other workers"):
        fit_on(2, lambda: dense(kind=OwnLoader))


@pytest.mark.parametrize("compress", [None, "topk(0.25)"])
def test_a_gradient_that_is_not_finite_on_one_rank_stops_all_alike(compress):
    def work(group):
        workflow, armed = dense(compress=compress), [group.rank == 1]

        def poison(loader):
            if armed[0] and loader.step == 2:
                workflow.input.output.mem[0, 0] = np.nan

        Spy(workflow, poison)
        with pytest.raises(DivergenceError, match="at step 2") as caught:
            workflow.fit(X, Y, workers=group)
        armed[0] = False
        workflow.fit(X, Y, workers=group)
        return str(caught.value), workflow.result["weights_sha256"]

    assert len(set(run_in_threads(3, work))) == 1


def test_a_folder_that_rank_0_refuses_is_reported_to_all(tmp_path):
    def work(group):
        with pytest.raises(RankError if group.rank else JariloError, match="holds a run already"):
            dense().fit(X, Y, workers=group, out=tmp_path)

    fit_on(1, out=tmp_path)
    run_in_threads(2, work)


def test_a_second_fit_into_the_constructors_folder_says_what_to_do(tmp_path):
    workflow = dense(out=tmp_path)
    workflow.fit(X, Y)
    with pytest.raises(JariloError, match=r"another out, or out=None; .* resume=True"):
        workflow.fit(X, Y)
    assert workflow.fit(X, Y, resume=True, epochs=2)[-1]["epoch"] == 2
    assert workflow.fit(X, Y, out=None)[-1]["epoch"] == 1
