"""The losses that a StandardWorkflow can be given."""

import numpy as np
import pytest

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.units import All2All
from tests.workflows.nets import QUIET, blobs, dense

BINARY = {"loss": "binary_cross_entropy", "epochs": 20, "optimizer": "adamw", "lr": 0.05}


def reloaded(workflow, folder):
    workflow.save(folder / "model.safetensors")
    return jarilo.load(folder / "model.safetensors")


def test_one_output_tells_two_labels_apart(tmp_path):
    inputs, numbers = blobs()
    labels, workflow = np.where(numbers == 1, "ill", "well"), dense(outputs=1, **BINARY)
    history = workflow.fit(inputs, labels, test=(inputs, labels))
    model = reloaded(workflow, tmp_path)
    probabilities = model.predict(inputs, backend="numpy")
    assert (model.classes[probabilities.argmax(1)] == labels).all()
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-6)
    loss = -np.log(probabilities.max(1)).mean()
    assert history[-1]["test_loss"] == pytest.approx(loss, rel=1e-4)
    assert model.predict(inputs[:0], backend="numpy").shape == (0, 2)


def test_each_of_several_labels_gets_its_own_probability(tmp_path):
    inputs, numbers = blobs()
    tags, workflow = np.stack([numbers > 0, numbers < 2], axis=1), dense(outputs=2, **BINARY)
    assert workflow.fit(inputs, tags)[-1]["train_accuracy"] == 1
    probabilities = reloaded(workflow, tmp_path).predict(inputs, backend="numpy")
    np.testing.assert_allclose(probabilities, tags, atol=0.1)
    with pytest.raises(JariloError, match="needs targets from 0 to 1"):
        workflow.fit(inputs, tags * 2.0)


def test_smoothing_caps_the_confidence_and_stays_with_the_model(tmp_path):
    model = reloaded(dense(label_smoothing=0.3), tmp_path)
    model.fit(*blobs(), epochs=30, batch_size=10, optimizer="adamw", lr=0.05, **QUIET)
    assert model.predict(blobs()[0]).max(1).mean() == pytest.approx(0.8, abs=0.01)


def test_the_summary_says_which_loss_the_targets_chose():
    workflow = dense(outputs=1)
    assert "Loss" not in workflow.summary()
    workflow.fit(blobs()[0], blobs()[0][:, 0], steps=1)
    assert workflow.summary().endswith("\nLoss: mse (chosen by the targets)")
    assert dense(loss="cross_entropy").summary().endswith("\nLoss: cross_entropy")


def test_a_named_loss_is_not_replaced_by_a_guess():
    inputs, labels = blobs()
    with pytest.raises(JariloError, match="must match the train targets"):
        dense(loss="mse").fit(inputs, labels)
    with pytest.raises(JariloError, match="Cross-entropy takes a label for each sample"):
        dense(loss="cross_entropy").fit(inputs, inputs[:, :3])


def test_a_run_is_not_resumed_with_another_loss(tmp_path):
    dense().fit(*blobs(), out=tmp_path)
    with pytest.raises(JariloError, match="label_smoothing"):
        dense(label_smoothing=0.1).fit(*blobs(), out=tmp_path, resume=True)


def test_a_loss_that_does_not_fit_is_refused():
    inputs, labels = blobs()
    with pytest.raises(JariloError, match="loss must be one of auto, binary_cross_entropy"):
        dense(loss="bce")
    with pytest.raises(JariloError, match="label_smoothing must be"):
        dense(label_smoothing=1)
    with pytest.raises(JariloError, match="label_smoothing needs labels"):
        dense(outputs=4, label_smoothing=0.1).fit(inputs)
    workflow = StandardWorkflow(input_shape=4, **BINARY, **QUIET)
    All2All(workflow, outputs=1, activation="sigmoid")(workflow.input)
    with pytest.raises(JariloError, match="takes the sigmoid itself"):
        workflow.fit(inputs, labels % 2)
