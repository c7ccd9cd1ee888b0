"""BatchNorm, LayerNorm and LocalResponseNorm against PyTorch, and Dropout by its statistics."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from jarilo import Array, JariloError, Workflow
from jarilo.units import BatchNorm, Dropout, GDConv, LayerNorm, LocalResponseNorm, Minibatch
from tests.units.layers.rig import NUMPY, a_conv, close, forward, gradient_of, normal, ran

SHAPES = [(6, 5), (4, 3, 2, 7)]
ACTIVATIONS = {"linear": lambda x: x, "relu": torch.relu, "gelu": functional.gelu}


def ready(kind, source, device=NUMPY, minibatch=None, workflow=None, **settings):
    layer = kind(workflow, **settings)
    layer.input, layer.minibatch = source, minibatch or Minibatch()
    layer.initialize(device)
    return layer


def with_random_values(layer):
    for seed, (name, array) in enumerate(layer.state().items(), start=2):
        values = normal(*array.shape, seed=seed).mem
        array.assign(np.abs(values) if name == "running_variance" else values)
    return layer


def leaves(*arrays):
    return [torch.tensor(array.numpy(), requires_grad=True) for array in arrays]


def check_backward(layer, y, x, *parameters):
    """`y` is what PyTorch has made of the leading rows of `x`. The others must get zeros."""
    unit = ran(gradient_of(layer))
    y.backward(torch.tensor(unit.err_output.numpy()[: len(y)]))
    close(layer.output.numpy()[: len(y)], y.detach().numpy())
    assert not layer.output.numpy()[len(y) :].any()
    close(unit.err_input, x.grad.numpy())
    for name, parameter in zip(("scale", "shift"), parameters, strict=False):
        close(getattr(unit, f"gradient_{name}"), parameter.grad.numpy())
    return unit


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("rows", "training"), [(99, True), (3, True), (3, False)])
def test_batch_norm_agrees_with_pytorch(shape, activation, rows, training):
    layer = ready(BatchNorm, normal(*shape), activation=activation, momentum=0.3, epsilon=0.01)
    x, scale, shift = leaves(with_random_values(layer).input, layer.scale, layer.shift)
    running = [torch.tensor(a.numpy()) for a in (layer.running_mean, layer.running_variance)]
    layer.minibatch.training = training
    layer.minibatch.valid_rows.assign(rows)
    layer.run()
    y = functional.batch_norm(x[:rows].movedim(-1, 1), *running, scale, shift, training, 0.3, 0.01)
    check_backward(layer, ACTIVATIONS[activation](y.movedim(1, -1)), x, scale, shift)
    close(layer.running_mean, running[0].numpy())
    close(layer.running_variance, running[1].numpy())


def test_a_frozen_batch_norm_uses_its_running_moments_and_makes_no_gradients(device):
    layer = with_random_values(ready(BatchNorm, Array(np.float32(normal(6, 11))), device))
    before = {name: array.numpy() for name, array in layer.state().items()}
    layer.frozen = True
    layer.run()
    unit = gradient_of(layer)
    unit.err_output = Array(np.float32(unit.err_output))
    gain = before["scale"] / np.sqrt(before["running_variance"] + 1e-5)
    expected = (layer.input.numpy() - before["running_mean"]) * gain + before["shift"]
    np.testing.assert_allclose(layer.output, expected, atol=1e-5)
    np.testing.assert_allclose(ran(unit, device).err_input, unit.err_output * gain, atol=1e-5)
    assert not unit.gradient_scale and not unit.gradient_shift
    np.testing.assert_equal({name: a.numpy() for name, a in layer.state().items()}, before)


@pytest.mark.parametrize("rows", [0, 1])
def test_batch_norm_learns_no_moments_from_under_two_values(device, rows):
    layer = ready(BatchNorm, Array(np.float32(normal(6, 11))), device)
    layer.input.mem[rows:] = np.nan  # Spare rows may hold anything.
    layer.shift.assign(0.5)
    layer.minibatch.valid_rows.assign(rows)
    layer.run()
    unit = gradient_of(layer)
    unit.err_output = Array(np.ones((6, 11), np.float32))
    ran(unit, device)
    assert layer.output.numpy()[:, 0].tolist() == [0.5] * rows + [0] * (6 - rows)
    assert (layer.running_mean.numpy() == 0).all() and (layer.running_variance.numpy() == 1).all()
    assert not unit.err_input.numpy().any() and not unit.gradient_scale.numpy().any()
    assert (unit.gradient_shift.numpy() == rows).all()


def test_a_large_mean_does_not_swamp_the_variance(device):
    values = np.float32(normal(5000, 11).mem + 1e4)
    layer = ready(BatchNorm, Array(values), device)
    layer.run()
    np.testing.assert_allclose(layer.batch_variance, values.var(0, dtype=float), rtol=2e-4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_layer_norm_agrees_with_pytorch(shape, activation):
    layer = ready(LayerNorm, normal(*shape), activation=activation, epsilon=0.01)
    x, scale, shift = leaves(with_random_values(layer).input, layer.scale, layer.shift)
    layer.run()
    y = functional.layer_norm(x, shape[-1:], scale, shift, 0.01)
    check_backward(layer, ACTIVATIONS[activation](y), x, scale, shift)


@pytest.mark.parametrize("n", [1, 4, 5, 99])
def test_response_norm_agrees_with_pytorch(n):
    layer = forward(LocalResponseNorm, SHAPES[1], n=n, alpha=0.3, beta=0.6, k=1.5)
    (x,), size = leaves(layer.input), n // 2 * 2 + 1
    y = functional.local_response_norm(x.movedim(-1, 1), size, 0.3 * size, 0.6, 1.5)
    check_backward(layer, y.movedim(1, -1), x)


def test_dropout_keeps_the_mean_and_passes_errors_where_it_passes_values():
    layer = forward(Dropout, (100, 401), ratio=0.2)
    factors = np.round(layer.output.mem / layer.input.mem, 9)
    assert set(np.unique(factors)) == {0, 1.25}
    assert (factors == 0).mean() == pytest.approx(0.2, abs=0.006)  # three deviations
    assert len(np.unique(factors, axis=0)) == 100
    unit = ran(gradient_of(layer))
    close(unit.err_input, unit.err_output.mem * factors)

    layer.minibatch.training = False
    close(ran(layer).output, layer.input.mem)
    close(ran(unit).err_input, unit.err_output.mem)
    close(forward(Dropout, layer.input, ratio=0).output, layer.input.mem)


def test_a_mask_goes_by_the_seed_the_step_the_layer_and_the_place_in_the_global_batch():
    def mask(rows=6, position=(1, 0), seed=0, workflow=None):
        minibatch = Minibatch(position=Array(np.int32(position)), seed=seed)
        return ran(ready(Dropout, normal(rows, 27), NUMPY, minibatch, workflow)).mask.numpy()

    whole, workflow = mask(), Workflow()
    close(np.concatenate([mask(4), mask(2, position=(1, 4))]), whole)
    close(mask(workflow=workflow), whole)
    for other in (mask(workflow=workflow), mask(seed=1), mask(position=(2, 0))):
        assert 0.3 < (other == whole).mean() < 0.7


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (BatchNorm, "momentum", 1.5),
        (BatchNorm, "epsilon", 0),
        (LayerNorm, "epsilon", "small"),
        (Dropout, "ratio", 1),
        (LocalResponseNorm, "n", 0),
        (LocalResponseNorm, "k", 0),
        (LocalResponseNorm, "alpha", -1),
        (LocalResponseNorm, "beta", np.nan),
    ],
)
def test_a_bad_setting_is_named_whenever_it_is_given(kind, name, value):
    with pytest.raises(JariloError, match=f"{kind.__name__}: {name} must be"):
        kind(None, **{name: value})
    layer = forward(kind, (2, 3))
    setattr(layer, name, value)
    with pytest.raises(JariloError, match=f"{kind.__name__}: {name} must be"):
        layer.initialize(NUMPY)


def test_arrays_that_do_not_fit_are_named():
    with pytest.raises(JariloError, match="no axis of channels"):
        forward(BatchNorm, (5,))
    layer = forward(BatchNorm, (2, 3))
    layer.running_mean = normal(4)
    with pytest.raises(JariloError, match=r"running_mean must have shape \(3,\), not \(4,\)"):
        layer.initialize(NUMPY)
    with pytest.raises(JariloError, match="valid_rows must be an Array of 1 int32"):
        Minibatch(valid_rows=3)


def test_an_err_input_that_is_not_made_says_why():
    conv = a_conv()
    unit = ran(gradient_of(conv, need_err_input=False, apply_gradient=False))
    cause = "GDConv makes no err_input, since its need_err_input is False"
    with pytest.raises(JariloError, match=cause):
        unit.err_input.numpy()
    below = GDConv(conv.workflow, conv).link_attrs(unit, ("err_output", "err_input"))
    with pytest.raises(JariloError, match=cause):
        below.initialize(NUMPY)
