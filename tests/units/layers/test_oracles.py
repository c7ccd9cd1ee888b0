"""numpy against PyTorch, finite differences and naive loops. The table ties devices to numpy."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from jarilo.checks.branches import BRANCH_CASES
from jarilo.checks.case import Trial
from jarilo.checks.layers import LAYER_CASES, LayerCase
from jarilo.checks.poolings import POOLING_CASES
from jarilo.units import (
    Activation,
    Add,
    All2All,
    AvgPooling,
    Conv,
    Deconv,
    MaxAbsPooling,
    MaxPooling,
)
from tests.units.layers import oracles
from tests.units.layers.rig import NUMPY, close, forward

every_case = pytest.mark.parametrize(
    "case", [*LAYER_CASES, *POOLING_CASES, *BRANCH_CASES], ids=lambda case: case.name
)
# The table leaves this one for the Deconv to infer.
INFERRED_PADDING = {"deconv, safe padding": (2, 3, 3, 5)}


def wired(case):
    return replace(case, gradient={}).wire(Trial(case.name, NUMPY, "float64"))


def variables(layer, unit):
    """Each Array that the output depends on, with the one that holds its gradient."""
    inputs = layer.inputs if hasattr(layer, "inputs") else [layer.input]
    parameters = {
        name: (getattr(layer, name), getattr(unit, f"gradient_{name}"))
        for name in layer.parameter_names()
    }
    return {
        index: (array, unit.err_input_for(index)) for index, array in enumerate(inputs)
    } | parameters


def check_with_pytorch(case):
    layer, unit = wired(case)
    error, pairs = unit.err_output.numpy(), variables(layer, unit)
    tensors = {name: torch.tensor(x.numpy(), requires_grad=True) for name, (x, _) in pairs.items()}
    layer.run()
    unit.run()

    settings = {"padding": INFERRED_PADDING.get(case.name, 0), **case.settings}
    inputs = [tensors[index] for index in pairs if isinstance(index, int)]
    expected = oracles.torch_output(
        case.layer.__name__, settings, inputs, tensors, layer.output.shape
    )
    expected.backward(torch.tensor(error))
    close(layer.output, expected.detach().numpy())
    for name, (array, gradient) in pairs.items():
        close(gradient, tensors[name].grad.numpy())
        assert np.array_equal(array.numpy(), tensors[name].detach().numpy())
    assert np.array_equal(unit.err_output.numpy(), error)
    return layer, unit


@every_case
def test_outputs_and_gradients_match_pytorch(case):
    check_with_pytorch(case)


@every_case
def test_gradients_match_finite_differences(case):
    layer, unit = wired(case)
    layer.run()
    unit.run()
    random, step = np.random.default_rng(0), 1e-6
    for array, gradient in variables(layer, unit).values():
        start, direction = array.numpy(), random.standard_normal(array.shape)
        losses = []
        for sign in (1, -1):
            array.assign(start + sign * step * direction)
            layer.run()
            losses.append(np.vdot(layer.output.numpy(), unit.err_output.numpy()))
        array.assign(start)
        slope = (losses[0] - losses[1]) / (2 * step)
        assert np.vdot(gradient.numpy(), direction) == pytest.approx(slope, rel=1e-6)


@every_case
def test_float32_stays_float32_and_near_float64(case):
    single, double = (case(Trial(case.name, NUMPY, dtype)) for dtype in ("float32", "float64"))
    for name, expected in double.items():
        assert single[name].dtype == (np.int32 if expected.dtype == np.int32 else np.float32)
        assert np.abs(single[name] - expected).max() <= 2e-5 * np.abs(expected).max(), name


@every_case
def test_err_output_is_never_written(case):
    layer, unit = case.wire(Trial(case.name, NUMPY, "float64"))
    error = unit.err_output.numpy()
    layer.run()
    unit.run()
    assert np.array_equal(unit.err_output.numpy(), error)


def random_geometries(count):
    """Images, their codes' shapes, and the settings between them."""
    random = np.random.default_rng(2015)

    def draw(low, high, size):
        return tuple(random.integers(low, high + 1, size).tolist())

    while count:
        (batch, channels, n_kernels), (height, width) = draw(1, 3, 3), draw(1, 9, 2)
        (kx, ky), padding, sliding = draw(1, 5, 2), draw(0, 4, 4), draw(1, 4, 2)
        rows = len(range(0, padding[1] + height + padding[3] - ky + 1, sliding[1]))
        columns = len(range(0, padding[0] + width + padding[2] - kx + 1, sliding[0]))
        if rows and columns:
            count -= 1
            settings = {"kx": kx, "ky": ky, "padding": padding, "sliding": sliding}
            yield (batch, height, width, channels), (batch, rows, columns, n_kernels), settings


@pytest.mark.parametrize("kind", [Conv, Deconv])
def test_random_geometries_match_naive_loops(kind):
    for index, (image, code, windows) in enumerate(random_geometries(300)):
        transposed = bool(index % 2)
        settings = {**windows, "include_bias": False, "weights_transposed": transposed}
        if kind is Conv:
            case = LayerCase(str(index), Conv, image, settings | {"n_kernels": code[3]})
        else:
            settings |= {"output_sample_shape": image[1:], "unsafe_padding": True}
            case = LayerCase(str(index), Deconv, code, settings)
        layer, unit = wired(case)
        layer.run()
        unit.run()
        assert layer.output.shape == (code if kind is Conv else image)

        rows = np.transpose if transposed else np.asarray
        operands = layer.input.numpy(), rows(layer.weights.numpy()), unit.err_output.numpy()
        naive = oracles.naive_conv if kind is Conv else oracles.naive_deconv
        output, err_input, gradient = naive(*operands, *windows.values())
        close(layer.output, output)
        close(unit.err_input, err_input)
        close(unit.gradient_weights, rows(gradient))
        if kind is Deconv and layer.hits:
            close(layer.hits, oracles.naive_hits(image, *windows.values()))


@pytest.mark.parametrize("kind", [Conv, Deconv, MaxPooling, MaxAbsPooling, AvgPooling])
def test_random_geometries_match_pytorch(kind):
    activations = list(oracles.ACTIVATIONS)
    for index, (image, code, settings) in enumerate(random_geometries(120)):
        shape = image
        if kind in (Conv, Deconv):
            settings |= {
                "n_kernels": code[3],
                "activation": activations[index % len(activations)],
                "include_bias": index % 5 > 0,
                "weights_transposed": index % 7 < 3,
            }
        else:
            left, top = (index // 2 % (settings[name] // 2 + 1) for name in ("kx", "ky"))
            settings |= {"padding": (left, top, left, top), "ceil_mode": index % 5 > 1}
            settings |= {"count_padding": index % 7 > 3} if kind is AvgPooling else {}
            shape = (image[0], max(image[1], settings["ky"]), max(image[2], settings["kx"]), 2)
        if kind is Deconv:
            settings |= {"output_sample_shape": image[1:], "unsafe_padding": True}
            settings["average"], shape = index % 11 < 6, code
        check_with_pytorch(LayerCase(str(index), kind, shape, settings))


def grouped_cases(count):
    """Convolutions with groups and dilation. Every third is depthwise."""
    for index, (image, code, settings) in enumerate(random_geometries(count)):
        groups, dilation = 1 + index % 4, (1 + index % 5 // 2, 1 + index % 7 // 3)
        channels, kernels = (1, 1) if index % 3 == 0 else (image[3], code[3])
        height = image[1] + (settings["ky"] - 1) * (dilation[1] - 1)
        width = image[2] + (settings["kx"] - 1) * (dilation[0] - 1)
        settings |= {"n_kernels": groups * kernels, "groups": groups, "dilation": dilation}
        settings["weights_transposed"] = index % 11 < 5
        yield LayerCase(str(index), Conv, (image[0], height, width, groups * channels), settings)


def test_groups_and_dilation_match_pytorch():
    for case in grouped_cases(150):
        check_with_pytorch(case)


@pytest.mark.parametrize("name", oracles.ACTIVATIONS)
def test_every_activation_matches_pytorch_fused_and_alone(name):
    fused = {"activation": name}
    check_with_pytorch(LayerCase(name, Activation, (3, 999), fused))
    check_with_pytorch(
        LayerCase(name, All2All, (3, 9), fused | {"outputs": 7, "weights_stddev": 1})
    )
    check_with_pytorch(LayerCase(name, Add, (3, 5, 7), fused, inputs=3))


@pytest.mark.parametrize(
    ("name", "factor"), [("linear", -1.5), ("leaky_relu", 0), ("leaky_relu", 3)]
)
def test_factors_match_pytorch(name, factor):
    check_with_pytorch(LayerCase(name, Activation, (3, 9), {"activation": name, "factor": factor}))


def test_gelu_is_pytorchs_exact_one():
    layer = forward(Activation, (3, 99), activation="gelu")
    close(layer.output, torch.nn.functional.gelu(torch.tensor(layer.input.numpy())).numpy())
