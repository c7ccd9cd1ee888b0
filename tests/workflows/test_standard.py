"""Writing a net, predicting with it, saving and loading it."""

from pathlib import Path

import numpy as np
import pytest

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.storage import read_snapshot, write_snapshot
from jarilo.units import All2All, Conv
from tests.workflows.nets import QUIET, blobs, dense, forked, pictures, weights_of
from tests.workflows.test_backward import NETS, SHAPE

X, Y = blobs()


def test_the_summary():
    assert forked().summary().splitlines() == [
        "Layer           Input from              Output shape  Parameters",
        "----------------------------------------------------------------",
        "Input                                      6 x 4 x 2",
        "Encoder (tanh)  Input                      6 x 4 x 2          38",
        "Deconv          Encoder                    6 x 4 x 2     tied, 0",
        "Add (relu)      Input, Encoder, Deconv     6 x 4 x 2",
        "MaxPooling      Add                        3 x 2 x 2",
        "All2All         MaxPooling                         3          39",
        "----------------------------------------------------------------",
        "Total                                                         77",
    ]


def test_faults_in_the_forward_graph_name_the_layers():
    workflow = StandardWorkflow(input_shape=4, **QUIET)
    with pytest.raises(JariloError, match="no layers"):
        workflow.fit(X, Y)
    left, right = (All2All(workflow, outputs=3, name=name) for name in ("Left", "Right"))
    left(workflow.input)
    with pytest.raises(JariloError, match="Right has no input"):
        workflow.summary()
    right(workflow.input)
    with pytest.raises(JariloError, match="nothing follows Left and Right"):
        workflow.predict(X)
    workflow.remove(right)
    All2All(workflow, outputs=3)(left)
    assert workflow.predict(X).shape == (30, 3)
    workflow.remove(left)
    with pytest.raises(JariloError, match="All2All follows Left, which has been removed"):
        workflow.fit(X, Y)


def test_weights_must_be_arrays():
    workflow = dense()
    workflow["All2All#2"].weights = np.ones((3, 8))
    with pytest.raises(JariloError, match=r"All2All#2\.weights must be an Array"):
        workflow.fit(X, Y)


def test_before_any_fit_predict_gives_the_plain_outputs_of_the_first_weights():
    workflow, untouched = dense(), dense()
    outputs = workflow.predict(X / 100)
    w1, b1, w2, b2 = weights_of(workflow).values()
    np.testing.assert_allclose(outputs, np.tanh(X / 100 @ w1.T + b1) @ w2.T + b2, atol=1e-6)
    assert workflow.fit(X, Y) == untouched.fit(X, Y)


@pytest.mark.parametrize("batch_size", [None, 1, 7, 1000])
@pytest.mark.parametrize("count", [0, 1, 8, 30])
def test_predictions_do_not_depend_on_their_batch(count, batch_size):
    workflow = dense()
    workflow.fit(X, Y)
    expected = workflow.predict(X)
    np.testing.assert_allclose(expected.sum(1), 1, rtol=1e-6)
    found = workflow.predict(X[:count].tolist(), batch_size=batch_size)
    np.testing.assert_allclose(found, expected[:count], rtol=1e-5, strict=True)


def test_no_samples_give_no_values():
    workflow = dense(outputs=2)
    workflow.fit(X, X[:, :2])
    assert workflow.predict(X[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("inputs", "batch_size", "cause"),
    [
        (X[0], 1, "add an axis"),
        (X * np.inf, 1, "finite"),
        (X, 0, "batch_size"),
        (None, 1, "inputs"),
    ],
)
def test_predict_refuses(inputs, batch_size, cause):
    with pytest.raises(JariloError, match=cause):
        dense().predict(inputs, batch_size=batch_size)


def test_predictions_agree_with_the_reported_scores_on_any_backend(device, tmp_path):
    workflow, (images, labels) = forked(), pictures(21, seed=1)
    workflow.fit(*pictures(), test=(images, labels), backend=device, out=tmp_path)
    found = workflow.predict(images)
    assert workflow.layers[-1].device is device
    assert workflow.result["test_accuracy"] == pytest.approx((found.argmax(1) == labels).mean())
    loss = -np.log(found[np.arange(21), labels]).mean()
    assert workflow.result["test_loss"] == pytest.approx(loss, rel=1e-5)
    np.testing.assert_allclose(workflow.predict(images, backend="numpy"), found, atol=1e-5)
    loaded = jarilo.load(tmp_path).predict(images, batch_size=4, backend=device)
    np.testing.assert_array_equal(loaded, found)


@pytest.mark.parametrize("wire", NETS)
def test_any_graph_survives_saving_and_trains_on_alike(wire, tmp_path):
    workflow = StandardWorkflow(input_shape=SHAPE, dtype="float64", **QUIET)
    wire(workflow)
    inputs = np.random.default_rng(0).normal(5, 2, (5, *SHAPE))
    targets = 10 * workflow.predict(inputs[::-1])
    workflow.fit(inputs, targets, epochs=3)
    workflow.save(tmp_path / "model")
    loaded = jarilo.load(str(tmp_path / "model"))
    found = loaded.predict(inputs, backend="numpy")
    np.testing.assert_array_equal(found, workflow.predict(inputs), strict=True)
    assert len(loaded.parameters()) == len(workflow.parameters())
    for model in (loaded, workflow):
        model.fit(inputs, targets, epochs=3, batch_size=2, **QUIET)
    np.testing.assert_allclose(loaded.predict(inputs), workflow.predict(inputs), rtol=1e-10)


def test_names_ties_and_labels_are_saved(tmp_path):
    workflow, (images, labels) = forked(), pictures()
    workflow.fit(images, np.array(["żubr", "cat", "dog"])[labels])
    workflow.save(tmp_path / "new folder" / "model.safetensors")
    loaded = jarilo.load(tmp_path / "new folder" / "model.safetensors")
    assert loaded.summary() == workflow.summary()
    assert loaded["Deconv"].weights is loaded["Encoder"].weights
    assert loaded.classes.tolist() == ["cat", "dog", "żubr"]


def test_labels_stay_with_their_layers(tmp_path):
    workflow = StandardWorkflow(input_shape=4)
    All2All(workflow, outputs=3)(All2All(workflow, outputs=8)(workflow.input))
    workflow.save(tmp_path / "model")
    assert jarilo.load(tmp_path / "model").summary() == workflow.summary()


def test_an_untrained_model_can_be_saved(tmp_path):
    dense(seed=3).save(tmp_path / "model")
    found = jarilo.load(tmp_path / "model").predict(X, batch_size=8, backend="numpy")
    np.testing.assert_array_equal(found, dense(seed=3).predict(X))


def test_a_snapshot_of_format_1_always_opens():
    """Users have such files, so this one must never be written again."""
    model = jarilo.load(Path(__file__).with_name("format-1.safetensors"))
    images = np.arange(96).reshape(2, 6, 4, 2) * 37 % 256
    expected = [[0.200358, 0.20475, 0.594892], [0.25514, 0.472471, 0.272389]]
    np.testing.assert_allclose(model.predict(images, backend="numpy"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda s: s.pop("units/All2All/bias"), "All2All: the saved state has no bias"),
        (lambda s: s.update({"units/All2All/bias": np.ones(2)}), "bias has shape"),
        (lambda s: s["units/All2All/bias"].fill(np.nan), "All2All.bias is not finite"),
        (lambda s: s.pop("encoding/inputs/mean"), "damaged"),
        (lambda s: s.update({"encoding/classes": [1, 2]}), "2 classes"),
        (lambda s: s["encoding/inputs/deviation"].fill(0), "normalization"),
        (lambda s: s.update({"encoding/inputs/mean": np.ones(3)}), "damaged"),
        (lambda s: s.update(model=[]), "damaged"),
        (lambda s: s["model"]["layers"][1].update(sources=[7]), "index must be .* not 7"),
        (lambda s: s["model"]["layers"][1].update(type="user.Mine"), "layer Mine: import"),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, damage, cause):
    workflow, path = dense(), tmp_path / "model"
    workflow.fit(X, Y)
    workflow.save(path)
    state = read_snapshot(path)
    damage(state)
    write_snapshot(path, state)
    with pytest.raises(JariloError, match=f"cannot load .*model: .*{cause}"):
        jarilo.load(path)


def test_what_is_no_model_is_refused(tmp_path):
    with pytest.raises(JariloError, match="there is no snapshot"):
        jarilo.load(tmp_path)
    with pytest.raises(JariloError, match="must be a path"):
        jarilo.load(None)
    with pytest.raises(JariloError, match="must be a path"):
        dense().save(None)
    with pytest.raises(JariloError, match="hand-wired"):  # Release 0.1 traced no model.
        jarilo.load(Path(__file__).parents[1] / "released/snapshots/by-hand.safetensors")


def test_settings_that_json_cannot_hold_are_refused_before_training(tmp_path):
    class Odd(Conv):
        def settings(self):
            return {**super().settings(), "function": print}

    workflow = StandardWorkflow(input_shape=SHAPE, **QUIET)
    Odd(workflow, n_kernels=2, kx=1, ky=1)(workflow.input)
    with pytest.raises(JariloError, match="Odd: its settings cannot be saved"):
        workflow.fit(np.ones((2, *SHAPE)), out=tmp_path)
    assert workflow.loader.step == 0
