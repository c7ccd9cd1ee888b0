"""numpy against PyTorch, finite differences and naive loops. The table ties devices to numpy."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from jarilo.checks import layers
from jarilo.checks.case import Trial
from jarilo.checks.layer_case import LayerCase, variables
from jarilo.units import (
    Activation,
    Add,
    All2All,
    AvgPooling,
    Conv,
    Deconv,
    Layer,
    MaxAbsPooling,
    MaxPooling,
)
from tests.units.layers import oracles
from tests.units.layers.rig import NUMPY, close, forward

ROWS = {case.name: case.run for case in layers.CASES}
every_row = pytest.mark.parametrize("name", ROWS)


def check_with_pytorch(kind, *shapes, **settings):
    layer, unit = LayerCase(kind, shapes, settings).wire()
    error, pairs = unit.err_output.numpy(), variables(layer, unit)
    arrays = [source.output for source in layer.sources], layer.state().values()
    inputs, parameters = (
        {x: torch.tensor(x.numpy(), requires_grad=x.dtype.kind == "f") for x in each}
        for each in arrays
    )
    layer.run()
    unit.run()

    named = dict(zip(layer.state(), parameters.values(), strict=True))
    if kind is Deconv:  # It may have inferred one.
        settings = {"padding": layer.padding} | settings
    operands = settings, list(inputs.values()), named, layer.output.shape
    expected = oracles.torch_output(kind.__name__, *operands)
    expected.backward(torch.tensor(error))
    close(layer.output, expected.detach().numpy())
    for array, gradient in pairs.values():
        close(gradient, (inputs | parameters)[array].grad.numpy())
        assert np.array_equal(array.numpy(), (inputs | parameters)[array].detach().numpy())


def test_every_layer_has_a_row():
    ours = {x for name, x in Layer.classes.items() if not name.startswith("user.")}
    with_gradients = {x for x in ours if hasattr(x, "gradient_unit")}
    assert with_gradients - {case.kind for case in ROWS.values()} == set()


@pytest.mark.parametrize(
    "name", [x for x, y in ROWS.items() if y.kind.__name__ in oracles.LAYERS and not y.packed]
)
def test_outputs_and_gradients_match_pytorch(name):
    case = ROWS[name]
    check_with_pytorch(case.kind, *case.shapes, **case.settings)


@every_row
def test_finite_differences_spare_rows_and_saving(name):
    case = replace(ROWS[name], gradient={})
    assert [*case.gradient_faults(1e-6), *case.spare_row_faults(), *case.saving_faults()] == []


@every_row
def test_float32_stays_float32_and_near_float64(name):
    single, double = (ROWS[name](Trial(name, NUMPY, dtype)) for dtype in ("float32", "float64"))
    for key, expected in double.items():
        assert single[key].dtype == (np.int32 if expected.dtype == np.int32 else np.float32)
        assert np.abs(single[key] - expected).max() <= 2e-5 * np.abs(expected).max(), key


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
            case = LayerCase(Conv, [image], settings | {"n_kernels": code[3]})
        else:
            settings |= {"output_sample_shape": image[1:], "unsafe_padding": True}
            case = LayerCase(Deconv, [code], settings)
        layer, unit = case.wire()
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
        check_with_pytorch(kind, shape, **settings)


def grouped_cases(count):
    """Convolutions with groups and dilation. Every third is depthwise."""
    for index, (image, code, settings) in enumerate(random_geometries(count)):
        groups, dilation = 1 + index % 4, (1 + index % 5 // 2, 1 + index % 7 // 3)
        channels, kernels = (1, 1) if index % 3 == 0 else (image[3], code[3])
        height = image[1] + (settings["ky"] - 1) * (dilation[1] - 1)
        width = image[2] + (settings["kx"] - 1) * (dilation[0] - 1)
        settings |= {"n_kernels": groups * kernels, "groups": groups, "dilation": dilation}
        settings["weights_transposed"] = index % 11 < 5
        yield (image[0], height, width, groups * channels), settings


def test_groups_and_dilation_match_pytorch():
    for shape, settings in grouped_cases(150):
        check_with_pytorch(Conv, shape, **settings)


@pytest.mark.parametrize("name", oracles.ACTIVATIONS)
def test_every_activation_matches_pytorch_fused_and_alone(name):
    check_with_pytorch(Activation, (3, 999), activation=name)
    check_with_pytorch(All2All, (3, 9), activation=name, outputs=7, weights_stddev=1)
    check_with_pytorch(Add, *[(3, 5, 7)] * 3, activation=name)


@pytest.mark.parametrize(
    ("name", "factor"), [("linear", -1.5), ("leaky_relu", 0), ("leaky_relu", 3)]
)
def test_factors_match_pytorch(name, factor):
    check_with_pytorch(Activation, (3, 9), activation=name, factor=factor)


def test_gelu_is_pytorchs_exact_one():
    layer = forward(Activation, (3, 99), activation="gelu")
    close(layer.output, torch.nn.functional.gelu(torch.tensor(layer.input.numpy())).numpy())
