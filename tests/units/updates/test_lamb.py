"""LAMB against PyTorch's Adam with a trust ratio on top, and on tensors at the extremes."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from jarilo.errors import DivergenceError
from jarilo.units.updates import LAMBUpdate

BETAS = {"beta1": 0.875, "beta2": 0.9375}


def torch_lamb(w, gradients, rate, decay, rescale=1, clip=np.inf, lower=0, upper=np.inf):
    w = torch.tensor(w, dtype=torch.float64)
    moved = torch.zeros_like(w)
    adam = torch.optim.Adam([moved], lr=1, betas=tuple(BETAS.values()), eps=1e-6)
    for gradient in gradients:
        moved.zero_().grad = (rescale * torch.tensor(gradient).double()).clamp(-clip, clip)
        adam.step()
        direction = decay * w - moved
        w = w - rate * w.norm().clamp(lower, upper) / direction.norm() * direction
    return w.numpy()


@pytest.mark.parametrize(("dtype", "share"), [(np.float32, 1e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("limits", [(1, None, None, None), (-0.5, 0.4, 3, 50)])
def test_it_is_adam_scaled_to_the_weights(dtype, share, limits, start, step, draw):
    weights, *steps = (draw([2, (7, 3), 20_001], dtype) for _ in range(5))
    names = ("rescale_grad", "clip_gradient", "lower_bound", "upper_bound")
    settings = {**BETAS, **dict(zip(names, limits, strict=True))}
    rates, decays = [0.1, 0.2, 0.3], [0, 0.5, 0.1]
    lamb = start(LAMBUpdate(None, learning_rate=rates, weights_decay=decays, **settings), weights)
    for gradients in steps:
        results = step(lamb, gradients)
    for i, actual in enumerate(results):
        own = [gradients[i] for gradients in steps]
        expected = torch_lamb(weights[i], own, rates[i], decays[i], *filter(None, limits))
        assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max())


def test_a_tensor_that_starts_at_zero_moves(start, step):
    lamb = start(LAMBUpdate(None, learning_rate=0.01), [np.zeros(4, np.float32)])
    assert_allclose(step(lamb, [np.ones(4)])[0], -0.01, rtol=1e-5)


def test_a_zero_gradient_moves_nothing(start, step, draw):
    weights = draw([5])
    assert_array_equal(step(start(LAMBUpdate(None), weights), [np.zeros(5)]), weights)


@pytest.mark.parametrize(("scale", "rescale"), [(1e-35, 1), (1e-20, 1), (1e18, 1), (1e18, 1e30)])
def test_a_step_is_a_share_of_the_weights_whatever_the_gradient(scale, rescale, start, step):
    lamb = LAMBUpdate(None, learning_rate=0.1, rescale_grad=rescale)
    start(lamb, [np.full(9001, 2, np.float32)])
    assert_allclose(step(lamb, [np.full(9001, scale)])[0], 1.8, rtol=1e-6)
    assert_allclose(step(lamb, [np.zeros(9001)])[0], 1.62, rtol=1e-6)  # by momentum alone


def test_a_gradient_too_large_to_square_is_reported(start, step, draw):
    weights = draw([3])
    lamb = start(LAMBUpdate(None), weights)
    assert_array_equal(step(lamb, [np.full(3, 1e20)]), weights)
    with pytest.raises(DivergenceError, match=r"exceeds 1e\+19"):
        lamb.check_finite()
