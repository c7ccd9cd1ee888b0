"""A run that diverges names the step and the first unit that made a value that is not finite."""

import re

import numpy as np
import pytest

from jarilo import StandardWorkflow
from jarilo.cluster.threads import run_in_threads
from jarilo.errors import DivergenceError
from jarilo.storage import read_snapshot
from jarilo.units import All2All, BatchNorm, Dropout, GradientUnit, Layer
from tests.workflows.nets import QUIET, ByHand, blobs, dense, files_of, forked, pictures, weights_of

X, Y = blobs(37)  # five steps an epoch


class Fragile(Layer):
    """Passes its input on, but fails in one direction, at one step, on the rows from one on."""

    def __init__(self, workflow, *, way="", step=0, row=0):
        super().__init__(workflow)
        self.way, self.step, self.row = way, step, row
        self.inputs_seen = []

    def factor(self, way):
        step, first_row = self.minibatch.position.mem
        return np.nan if (way, step) == (self.way, self.step) and first_row >= self.row else 1

    def numpy_run(self):
        if np.isnan(factor := self.factor("forward")):
            self.inputs_seen.append(self.input.numpy())
        self.output.assign(self.input.mem * factor)


class GDFragile(GradientUnit, of=Fragile):
    from_forward = ("input", "factor")

    def prepare(self):
        self.allocate_err_input()

    def numpy_run(self):
        self.blend_err_input(self.err_output.mem * self.factor("backward"))


def fragile(**fault):
    workflow = StandardWorkflow(input_shape=4, batch_size=8, epochs=3, **QUIET)
    x = Dropout(workflow)(All2All(workflow, outputs=8)(workflow.input))
    x = BatchNorm(workflow)(Fragile(workflow, **fault)(BatchNorm(workflow)(x)))
    All2All(workflow, outputs=3)(x)
    return workflow


def cause(workflow, *data, **settings):
    with pytest.raises(DivergenceError) as caught:
        workflow.fit(*data, **settings)
    return str(caught.value)


@pytest.mark.parametrize(
    ("way", "unit", "array"),
    [("forward", "Fragile", "output"), ("backward", "GDFragile", "err_input")],
)
@pytest.mark.parametrize(
    ("row", "settings"),
    [(0, {}), (4, {"accumulate": 2, "max_grad_norm": 1}), (0, {"compress": "randk(0.5)"})],
)
def test_the_step_and_the_unit_are_named(way, unit, array, row, settings):
    assert cause(fragile(way=way, step=7, row=row), X, Y, **settings) == (
        f"at step 7, {unit}, in the {way} pass, made the first value that is not finite: "
        f"nan in its {array}; try a lower learning rate"
    )


def test_the_step_is_made_again_exactly():
    workflow = fragile(way="forward", step=7)
    cause(workflow, X, Y)
    then, again = workflow["Fragile"].inputs_seen
    np.testing.assert_array_equal(again, then)


def test_the_snapshot_stays_as_it_was_and_its_run_can_go_on(tmp_path):
    whole, mended = fragile(way="forward", step=7), fragile(way="forward", step=7)
    cause(fragile(way="forward", step=7), X, Y, out=tmp_path, snapshot_every=1)
    assert read_snapshot(tmp_path / "last.safetensors")["units/FullBatchLoader/step"] == 6
    saved = files_of(tmp_path)["last.safetensors"]
    assert "at step 7, Fragile" in cause(mended, X, Y, out=tmp_path, resume=True)
    assert files_of(tmp_path)["last.safetensors"] == saved
    whole["Fragile"].factor = mended["Fragile"].factor = lambda _: 1
    whole.fit(X, Y)
    mended.fit(X, Y, out=tmp_path, resume=True)
    np.testing.assert_equal(weights_of(mended), weights_of(whole))


def test_a_fused_net_names_its_unit_and_works_afterwards(device, tmp_path):
    def schedule(steps):
        return lambda step: 1e30 if step == 1 else 1e-3

    workflow = forked(backend=device, optimizer="sgd", lr=1)
    assert re.match(
        "at step 2, All2All, in the forward pass, made the first value that is not finite",
        cause(workflow, *pictures(), schedule=schedule, out=tmp_path, snapshot_every=2),
    )
    assert workflow.settings.fuse
    assert np.isfinite(workflow.predict(pictures()[0])).all()


def test_an_update_that_overflows_is_named():
    workflow = dense(normalization="none", optimizer="sgd", lr=3e38, steps=3)
    assert cause(workflow, X, 100 * X[:, :3]).startswith("at step 1, the update made All2All")


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("split", "start"),
    [("train", "at step 3, "), ("validation", "on the validation set after step 5, ")],
)
def test_a_sample_that_is_at_fault_is_named(split, start):
    sets = {"train": (X, X[:, :3].copy()), "validation": (X, X[:, :3].copy())}
    sets[split][1][19, 1] = 1e37
    workflow = dense(normalization="none", shuffle=False, optimizer="adamw")
    message = cause(workflow, *sets["train"], validation=sets["validation"])
    assert message.startswith(f"{start}EvaluatorMSE, in the forward pass, ")
    assert f"check the data, since the target of {split} sample 19 " in message
    assert "learning rate" not in message


def test_a_loss_that_overflows_with_finite_gradients_is_traced():
    targets = X[:, :3].copy()
    targets[19, 1] = 1e25
    message = cause(dense(normalization="none", shuffle=False), X, targets)
    assert re.search("train loss is inf by step 5.* at step 3, EvaluatorMSE.* sample 19 ", message)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_sample_that_spoils_only_a_running_variance_is_named(workers, tmp_path):
    inputs = X.copy()
    inputs[21] = 1e25

    def work(group):
        workflow = StandardWorkflow(input_shape=4, normalization="none", batch_size=8, **QUIET)
        All2All(workflow, outputs=3)(BatchNorm(workflow)(workflow.input))
        run = {"shuffle": False, "out": tmp_path, "snapshot_every": 1}
        return cause(workflow, inputs, Y, workers=group, **run)

    (message,) = set(run_in_threads(workers, work))
    assert re.search("at step 3, BatchNorm, .* inf in its running_variance.* sample 21 ", message)
    assert read_snapshot(tmp_path / "last.safetensors")["units/FullBatchLoader/step"] == 2


def test_a_hand_wired_net_with_its_own_rule_is_traced():
    message = cause(ByHand(lr=1e12, epochs=3), X)
    assert re.search(r"at step \d+, (GD)?All2All, in the|the update made All2All", message)


def test_all_workers_name_the_one_that_failed():
    def work(group):
        return cause(fragile(way="backward", step=7, row=4), X, Y, workers=group)

    (message,) = set(run_in_threads(2, work))
    assert message.startswith("on rank 1 at step 7, GDFragile, in the backward pass")
