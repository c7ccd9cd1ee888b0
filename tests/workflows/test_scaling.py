"""Given weights keep their meaning, and a normalization that is stated is used or refused."""

import numpy as np
import pytest
import torch
from torch import nn

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.data import Dataset, Split
from jarilo.units import All2All, BatchNorm
from tests.interop.test_pytorch_weights import NAMES, dense_twin, stored
from tests.workflows.nets import QUIET, ByHand, blobs, dense

X, Y = blobs()
X = X / 50
VALUES = 100 * X[:, :3] + 1000
DATA = Dataset(Split(X, Y))


def outputs_of(twin, inputs=X):
    return twin.eval()(torch.tensor(inputs, dtype=torch.float32)).detach()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def by_pytorch(workflow, twin, folder):
    workflow.load_pytorch(stored(twin, folder), rename=NAMES)
    return workflow


def by_hand(workflow, twin, folder):
    for array, tensor in zip(
        workflow.parameters().values(), twin.state_dict().values(), strict=True
    ):
        array.assign(tensor.numpy())
    return workflow


def reloaded(workflow, folder):
    workflow.save(folder / "model.safetensors")
    return jarilo.load(folder / "model.safetensors")


@pytest.mark.parametrize("give", [by_pytorch, by_hand])
@pytest.mark.parametrize("history", ["new", "predicted", "saved"])
@pytest.mark.parametrize("targets", [Y, VALUES, None], ids=["labels", "values", "autoencoder"])
def test_a_rate_of_zero_leaves_given_weights_their_function(tmp_path, give, history, targets):
    outputs = 4 if targets is None else 3
    workflow, twin = dense(outputs), dense_twin(outputs)
    if history == "predicted":
        workflow.predict(X)
    give(workflow, twin, tmp_path)
    if history == "saved":
        workflow = reloaded(workflow, tmp_path)
    assert_close(workflow.predict(X), expected := outputs_of(twin))
    workflow.fit(X, targets, lr=0, **QUIET)
    assert_close(workflow.predict(X), expected.softmax(1) if targets is Y else expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_drawn_weights_are_standardized_for_whatever_has_drawn_them(tmp_path, dtype):
    predicted = dense(seed=3)
    predicted.predict(X)
    with pytest.raises(JariloError, match="validation set"):
        predicted.fit(X, Y, seed=4, patience=1)
    for workflow in (reloaded(predicted, tmp_path), predicted):
        workflow.fit(X, Y, steps=1, dtype=dtype, **QUIET)
        assert_close(workflow.encoding.input_normalizer.mean, X.mean(0))


@pytest.mark.parametrize("new", ["All2All", "All2All#2"])
def test_the_side_with_new_weights_is_standardized(tmp_path, new):
    workflow = dense()
    workflow.load_pytorch(stored(dense_twin(), tmp_path), rename=NAMES, leave_out=new)
    workflow.fit(X, VALUES, steps=1)
    assert_close(workflow.encoding.input_normalizer.mean, X.mean(0) if new == "All2All" else 0)
    assert_close(
        workflow.encoding.target_normalizer.mean, 0 if new == "All2All" else VALUES.mean(0)
    )


def test_given_weights_take_the_normalization_that_is_asked_for(tmp_path):
    twin = dense_twin()
    insisting = by_hand(dense(normalization="standard"), twin, tmp_path)
    insisting.fit(X, Y, lr=0)
    standard = (X - X.mean(0)) / X.std(0)
    assert_close(insisting.predict(X), outputs_of(twin, standard).softmax(1))
    stating = by_pytorch(dense(), twin, tmp_path)
    stating.fit(Dataset(Split(X, VALUES)).normalized(mean=5, deviation=2), lr=0)
    assert_close(stating.predict(X), outputs_of(twin, (X - 5) / 2))


def test_weights_that_are_loaded_after_a_fit_keep_only_a_stated_normalization(tmp_path):
    twin, measured, stated = dense_twin(), dense(), dense()
    measured.fit(X, VALUES, steps=1)
    assert_close(by_pytorch(measured, twin, tmp_path).predict(X), outputs_of(twin))
    stated.fit(DATA.normalized(mean=5, deviation=2), steps=1)
    stated = by_pytorch(reloaded(stated, tmp_path), twin, tmp_path)
    assert_close(stated.predict(X, backend="numpy"), outputs_of(twin, (X - 5) / 2).softmax(1))


def test_a_rate_of_zero_leaves_statistics_that_were_given(tmp_path, device):
    torch.manual_seed(0)
    twin = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3))
    twin[0].running_mean += 0.5
    workflow = StandardWorkflow(input_shape=4, batch_size=8, **QUIET | {"backend": device})
    norm = BatchNorm(workflow, name="0")(workflow.input)
    All2All(workflow, outputs=3, name="1")(norm)
    workflow.load_pytorch(stored(twin, tmp_path))
    workflow.fit(X, Y, lr=0, steps=8, optimizer="sgd")
    assert_close(workflow.predict(X), outputs_of(twin).softmax(1))
    workflow.fit(X, Y, steps=8, optimizer="sgd")
    assert (norm.running_mean.numpy() > 0.6).all()


def test_a_second_fit_uses_the_normalization_that_it_states(tmp_path):
    workflow = by_hand(dense(normalization="standard"), twin := dense_twin(), tmp_path)
    workflow.fit(X, Y, lr=0)
    for data in (DATA.normalized(mean=5, deviation=2), DATA):
        workflow.fit(data, lr=0)
        assert_close(workflow.predict(X), outputs_of(twin, (X - 5) / 2).softmax(1))


@pytest.mark.parametrize("make", [ByHand, lambda: dense(4)])
def test_an_autoencoder_restores_what_it_sees_after_another_normalization(make):
    workflow, data = make(), DATA.without_targets()
    workflow.fit(data, steps=1)
    workflow.fit(data.normalized(mean=5, deviation=2), steps=1)
    for normalizer in (workflow.encoding.input_normalizer, workflow.encoding.target_normalizer):
        assert (normalizer.mean.tolist(), normalizer.deviation.tolist()) == ([5], [2])


@pytest.mark.parametrize("first", [DATA, DATA.normalized(mean=5, deviation=3)])
def test_a_resumed_run_refuses_another_normalization(tmp_path, first):
    dense().fit(first, epochs=1, out=tmp_path)
    with pytest.raises(JariloError, match=r"and this one by mean \[5.\] and deviation \[2.\]"):
        dense().fit(DATA.normalized(mean=5, deviation=2), epochs=2, out=tmp_path, resume=True)
    assert len(dense().fit(first, epochs=2, out=tmp_path, resume=True)) == 2
