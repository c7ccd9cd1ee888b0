"""Initial weights, repeated initialization, and values at the edges."""

import numpy as np
import pytest
import torch

from jarilo import Array, Workflow
from jarilo.units import Activation, All2All, AvgPooling, Conv, Deconv, MaxPooling
from tests.units.layers import oracles
from tests.units.layers.rig import GEOMETRY, a_conv, close, forward, gradient_of, normal, ran


def dense(**settings):
    return forward(All2All, (1, 100), outputs=4000, **settings)


@pytest.mark.parametrize(
    ("kind", "shape", "settings", "fan_in"),
    [
        (All2All, (1, 10, 30), {"outputs": 100}, 300),
        (All2All, (1, 300), {"outputs": 100, "weights_transposed": True}, 300),
        (Conv, (1, 5, 5, 20), {"n_kernels": 100, "kx": 3, "ky": 5}, 300),
        (
            Deconv,
            (1, 2, 2, 50),
            {"kx": 4, "ky": 6, "sliding": 2, "n_channels": 25, "average": False},
            300,
        ),
    ],
)
@pytest.mark.parametrize("filling", ["uniform", "gaussian"])
def test_default_weights_scale_with_the_fan_in(kind, shape, settings, fan_in, filling):
    weights = forward(kind, shape, **settings, weights_filling=filling).weights.numpy()
    assert weights.size == 30_000
    assert weights.var() == pytest.approx(1 / (3 * fan_in), rel=0.03)
    assert abs(weights.mean()) < 4 * weights.std() / weights.size**0.5


def test_fillings():
    uniform = dense(weights_stddev=0.2)
    for values in (uniform.weights.numpy(), uniform.bias.numpy()):
        assert -0.2 <= values.min() < -0.199 and 0.199 < values.max() <= 0.2
    layer = dense(
        weights_filling="gaussian", weights_stddev=0.2, bias_filling="constant", bias_stddev=-1
    )
    assert layer.weights.numpy().std() == pytest.approx(0.2, rel=0.01)
    assert (np.abs(layer.weights.numpy()) < 0.2).mean() == pytest.approx(0.6827, abs=0.005)
    close(layer.bias, np.full(4000, -1))


def test_weights_depend_on_the_seed_and_the_place_but_not_on_layout_or_type():
    def weights(workflow=None, seed=0, dtype=np.float64, **settings):
        layer = All2All(Workflow() if workflow is None else workflow, outputs=6, **settings)
        layer.input, layer.seed = Array(np.ones((1, 6), dtype)), seed
        assert not np.isin(ran(layer).bias.numpy(), layer.weights.numpy()).any()
        return layer.weights.numpy()

    first = weights(workflow := Workflow())
    assert np.array_equal(weights(), first)
    assert np.array_equal(weights(weights_transposed=True), first.T)
    assert np.array_equal(weights(dtype=np.float32), first.astype(np.float32))
    assert not np.isin(weights(seed=1), first).any()
    assert not np.isin(weights(workflow), first).any()


@pytest.mark.parametrize("shape", [(5, 5, 6, 3), (1, 5, 6, 3), (2, 9, 4, 3)])
@pytest.mark.parametrize("kind", [Conv, Deconv, MaxPooling, AvgPooling])
def test_initialize_again_for_another_batch_or_image(kind, shape):
    settings = {
        Conv: {**GEOMETRY, "activation": "tanh"},
        Deconv: {"kx": 3, "ky": 2, "n_channels": 2, "unsafe_padding": True},
    }.get(kind, {"kx": 2, "ky": 3})
    rule = {"apply_gradient": False} if kind in (Conv, Deconv) else {}
    used, fresh = forward(kind, (2, 5, 6, 3), **settings), forward(kind, shape, **settings)
    unit = ran(gradient_of(used, **rule))
    for name in used.parameter_names():
        getattr(used, name).mem[...] *= 2
        getattr(fresh, name).mem[...] *= 2
    expected = ran(gradient_of(ran(fresh), **rule))

    used.input, unit.err_output = fresh.input, expected.err_output
    close(ran(used).output, fresh.output.numpy())
    close(ran(unit).err_input, expected.err_input.numpy())
    for name in (f"gradient_{name}" for name in used.parameter_names()):
        close(getattr(unit, name), getattr(expected, name).numpy())


def test_settings_construct_the_same_layer():
    conv = a_conv(activation="relu", weights_transposed=True, weights_stddev=0.3)
    deconv = forward(Deconv, conv.output, kx=4, ky=4, sliding=2, padding=2, n_channels=2)
    for layer in (conv, deconv):
        close(forward(type(layer), layer.input, **layer.settings()).output, layer.output.numpy())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", oracles.ACTIVATIONS)
def test_activations_from_tiny_to_huge(name, dtype):
    x = torch.tensor([[-1e30, -800, -30, -1, -1e-30, 0, 1e-30, 1, 16, 800, 1e30]], dtype=dtype)
    expected = oracles.ACTIVATIONS[name](x.requires_grad_())
    expected.sum().backward()
    layer = forward(Activation, Array(x.detach().numpy()), activation=name)
    unit = gradient_of(layer)
    unit.err_output = Array(np.ones_like(layer.output.numpy()))
    precision = 4 * torch.finfo(dtype).eps
    np.testing.assert_allclose(layer.output.numpy(), expected.detach().numpy(), rtol=precision)
    np.testing.assert_allclose(ran(unit).err_input.numpy(), x.grad.numpy(), atol=precision)


@pytest.mark.parametrize("name", oracles.ACTIVATIONS)
def test_nan_passes_through_activations(name):
    layer = forward(All2All, Array(np.array([[np.nan], [1]])), outputs=3, activation=name)
    assert np.array_equal(np.isnan(layer.output.numpy()), [[True] * 3, [False] * 3])


@pytest.mark.parametrize(
    ("window", "winner"),
    [
        ([1, np.nan, 5, np.nan], 1),
        ([2, 7, 7, 1], 1),
        ([-np.inf] * 4, 0),
        ([-4, -3, -2, -5], 2),
    ],
)
def test_the_winner_of_max_pooling(window, winner):
    # The window hangs over both far edges, where nothing may win.
    pooling = forward(MaxPooling, Array(np.reshape(window, (1, 2, 2, 1)) * 1.0), kx=3, ky=3)
    assert pooling.input_offset.numpy().item() == winner
    close(pooling.output.numpy().item(), window[winner])
    unit = ran(gradient_of(pooling))
    close(unit.err_input.numpy().ravel(), np.eye(4)[winner] * unit.err_output.numpy().item())


def test_average_pooling_divides_by_the_clipped_area():
    image = Array(np.arange(9.0).reshape(1, 3, 3, 1))
    close(forward(AvgPooling, image, kx=2, ky=2).output.numpy()[0, ..., 0], [[2, 3.5], [6.5, 8]])


def test_assigned_values_reach_the_next_run():
    conv = a_conv(include_bias=False)
    output = conv.output.numpy()
    conv.input.assign(2 * normal(*conv.input.shape).numpy())
    conv.weights.assign(-conv.weights.numpy())
    conv.run()
    close(conv.output, -2 * output)
