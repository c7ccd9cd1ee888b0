"""Running statistics, dropout and frozen layers, through the life of a model."""

import numpy as np
import pytest

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.errors import DivergenceError
from jarilo.model import weights
from jarilo.units import All2All, BatchNorm, Dropout, LayerNorm, LocalResponseNorm
from tests.workflows.nets import blobs, brief, forked, level, pictures


def normalized(**defaults):
    workflow = StandardWorkflow(input_shape=4, **brief({"batch_size": 8, **defaults}))
    x = All2All(workflow, outputs=6, name="First")(workflow.input)
    x = BatchNorm(workflow, activation="relu", momentum=0.2)(x)
    x = Dropout(workflow, ratio=0.3)(LocalResponseNorm(workflow, n=3)(x))
    All2All(workflow, outputs=3, name="Last")(LayerNorm(workflow)(x))
    return workflow


def weights_of(workflow):
    return weights.copy(weights.state(workflow.layers))


def changed_by_fit(workflow, **settings):
    before = weights_of(workflow)
    workflow.fit(*blobs(), **settings)
    return {name for name, now in weights_of(workflow).items() if (now != before[name]).any()}


def test_predict_evaluates_as_the_test_pass_does_and_changes_nothing(tmp_path):
    workflow, (inputs, labels) = normalized(), blobs()
    test_loss = normalized().fit(inputs, labels, test=(inputs, labels))[-1]["test_loss"]
    workflow.fit(inputs, labels)  # This one ends in a short training minibatch.
    before, probabilities = weights_of(workflow), workflow.predict(inputs)
    assert -np.log(probabilities[np.arange(30), labels]).mean() == pytest.approx(
        test_loss, rel=1e-5
    )
    np.testing.assert_allclose(workflow.predict(inputs, batch_size=1), probabilities, rtol=1e-5)
    np.testing.assert_equal(weights_of(workflow), before)
    workflow.save(tmp_path / "model.safetensors")
    loaded = jarilo.load(tmp_path / "model.safetensors")
    np.testing.assert_equal(weights_of(loaded), before)
    np.testing.assert_allclose(loaded.predict(inputs, backend="numpy"), probabilities, rtol=1e-5)


def test_a_resumed_run_has_the_same_masks_and_statistics(tmp_path):
    whole, resumed = normalized(schedule=level), normalized(schedule=level)
    whole.fit(*blobs(), epochs=2)
    normalized(schedule=level).fit(*blobs(), out=tmp_path)
    resumed.fit(*blobs(), epochs=2, out=tmp_path, resume=True)
    np.testing.assert_equal(weights_of(resumed), weights_of(whole))


def test_statistics_survive_divergence_and_a_change_of_type():
    workflow = normalized()
    workflow.fit(*blobs())
    before = weights_of(workflow)
    with pytest.raises(DivergenceError):
        workflow.fit(*blobs(), optimizer="sgd", lr=1e30, epochs=3)
    np.testing.assert_equal(weights_of(workflow), before)
    workflow["BatchNorm"].momentum = 0
    assert "BatchNorm.running_mean" not in changed_by_fit(workflow, dtype="float64")
    assert workflow["BatchNorm"].running_mean.dtype == np.float64


def test_weight_decay_leaves_scales_and_shifts_alone():
    workflow = normalized()
    workflow.build(jarilo.data.Dataset(jarilo.data.Split(*blobs())), weights_decay=0.5)
    update = workflow["LANSUpdate"]
    decays = dict(zip(update.tensor_names, update.weights_decay, strict=True))
    assert {name for name, decay in decays.items() if decay} == {"First.weights", "Last.weights"}


def test_frozen_layers_cost_nothing_and_can_be_thawed():
    workflow = normalized()
    workflow.fit(*blobs())
    for layer in workflow.layers[:-1]:
        layer.frozen = True
    assert changed_by_fit(workflow) == {"Last.weights", "Last.bias"}
    assert [unit.name for unit in workflow if unit.name.startswith("GD")] == ["GDAll2All"]
    assert not workflow["GDAll2All"].need_err_input
    assert workflow["LANSUpdate"].tensor_names == ["Last.weights", "Last.bias"]
    assert workflow.result["bytes_per_step"] == 4 * (6 * 3 + 3)

    workflow["First"].frozen, workflow["Last"].frozen = False, True
    assert changed_by_fit(workflow) == {"First.weights", "First.bias"}
    assert not workflow["GDAll2All"][0].gradient_weights
    for layer in workflow.layers:
        layer.frozen = False
    assert changed_by_fit(workflow) == set(weights_of(workflow))


def test_freezing_that_makes_no_sense_is_refused():
    workflow = forked()
    workflow["Encoder"].frozen = True
    with pytest.raises(JariloError, match="Encoder and Deconv share their weights: freeze both"):
        workflow.fit(*pictures())
    workflow["Deconv"].frozen = workflow["All2All"].frozen = True
    with pytest.raises(JariloError, match="no weights to train: all are frozen"):
        workflow.fit(*pictures())


def test_batch_norm_refuses_to_train_on_single_values():
    with pytest.raises(JariloError, match="BatchNorm cannot train on minibatches of one value"):
        normalized().fit(*blobs(), accumulate=8)
