"""Muon against PyTorch, and against its definition by singular values."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from jarilo import StandardWorkflow
from jarilo.devices import Array
from jarilo.units import Add, All2All, BatchNorm
from jarilo.units.updates import MuonUpdate
from tests.workflows.nets import QUIET, blobs

on_numpy = pytest.mark.parametrize("device", ["numpy"], indirect=True)


def by_singular_values(matrix):
    left, values, right = np.linalg.svd(matrix / (np.linalg.norm(matrix) + 1e-7), False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right


def test_agrees_with_pytorch_as_far_as_its_bfloat16_allows(start, step, draw):
    shapes = [(40, 12), (9,)]
    weights = draw(shapes)
    matrix, vector = twins = [torch.tensor(w) for w in weights]
    oracles = [
        torch.optim.Muon([matrix], lr=0.02, weight_decay=0.1),
        torch.optim.AdamW([vector], lr=0.002, weight_decay=0.1),
    ]
    ours = start(MuonUpdate(None, weights_decay=0.1), weights)
    for _ in range(10):
        gradients = draw(shapes)
        for twin, gradient, oracle in zip(twins, gradients, oracles, strict=True):
            twin.grad = torch.tensor(gradient)
            oracle.step()
        actual = step(ours, gradients)
    moved = np.linalg.norm(matrix.numpy() - weights[0])
    assert np.linalg.norm(actual[0] - matrix.numpy()) < 0.02 * moved
    assert_allclose(actual[1], vector.numpy(), rtol=0, atol=2e-6)


@on_numpy
@pytest.mark.parametrize(
    ("shape", "transposed", "sides", "stretch"),
    [
        ((6, 24), False, (6, 24), 1),
        ((24, 6), False, (24, 6), 2),
        ((6, 24), True, (6, 24), 2),
        ((4, 3, 3, 2), False, (4, 18), 1),
        ((1, 2, 18), True, (2, 18), 3),
        ((9, 1), False, (9, 1), 3),
    ],
)
def test_a_step_maps_the_singular_values(shape, transposed, sides, stretch, start, step, draw):
    muon = MuonUpdate(None, learning_rate=0.5, momentum=0.75, weights_transposed=transposed)
    start(muon, [expected := np.zeros(shape)])
    momentum = np.zeros(shape)
    for scale in (1, 3, 1e-9, 0):
        gradient = scale * draw([shape], np.float64)[0]
        momentum = 0.75 * momentum + 0.25 * gradient
        direction = by_singular_values((0.25 * gradient + 0.75 * momentum).reshape(sides))
        expected = expected - 0.5 * stretch * direction.reshape(shape)
        assert_allclose(step(muon, [gradient])[0], expected, rtol=0, atol=1e-12)


def test_matrices_alone_and_without_gradients_stay_as_they_are(start, step, draw):
    weights = draw([(40, 12)])
    muon = start(MuonUpdate(None), weights)
    assert_array_equal(step(muon, [0]), weights)
    assert [x.size for x in muon.state().values() if isinstance(x, Array)] == [1, 480, 0]


def test_a_fit_leaves_last_layers_and_vectors_to_adamw():
    wf = StandardWorkflow(input_shape=4, **QUIET)
    x = BatchNorm(wf, activation="relu")(All2All(wf, outputs=8, include_bias=False)(wf.input))
    y = All2All(wf, outputs=8, activation="relu", weights_transposed=True)(x)
    Add(wf)(All2All(wf, outputs=3, include_bias=False)(x), All2All(wf, outputs=3)(y))
    wf.fit(*blobs(), optimizer="muon", steps=40, lr=0.1)
    muon = wf["MuonUpdate"]
    hidden = [name for name, x in zip(muon.tensor_names, muon.directions, strict=True) if x.size]
    assert hidden == ["All2All.weights", "All2All#2.weights"]
    assert muon.weights_transposed[muon.tensor_names.index("All2All#2.weights")]
    assert wf.result["train_accuracy"] > 0.9
