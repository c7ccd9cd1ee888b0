"""Signals, "same" padding, resizing and reshaping, against PyTorch."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from jarilo import JariloError, StandardWorkflow, units
from jarilo.checks.layer_case import LayerCase
from tests.units.layers.rig import close, forward, normal
from tests.units.layers.test_oracles import check_with_pytorch

GEOMETRIES = list(itertools.product((1, 6, 7), (1, 2, 3, 4), (1, 2, 3)))  # length, window, stride


def keras_padding(length, window, stride, dilation=1):
    total = max((-(-length // stride) - 1) * stride + (window - 1) * dilation + 1 - length, 0)
    return total // 2, total - total // 2


def agrees(kind, shape, function, **settings):
    """`function` takes the input with its channels first, and the weights by (kernel, ..., tap)."""
    layer, unit = LayerCase(kind, [shape], settings).wire()
    layer.run()
    unit.run()
    x = torch.tensor(layer.input.numpy(), requires_grad=True)
    weights = [torch.tensor(y.numpy(), requires_grad=True) for y in layer.state().values()]
    kernels = [w.reshape(len(w), settings["kx"], -1).transpose(1, 2) for w in weights[:1]]
    y = function(x.transpose(1, 2), *kernels, *weights[1:]).transpose(1, 2)
    y.backward(torch.tensor(unit.err_output.numpy()))
    close(layer.output, y.detach().numpy())
    close(unit.err_input, x.grad.numpy())
    for name, w in zip(layer.state(), weights, strict=True):
        close(unit.gradient_of(name), w.grad.numpy())


@pytest.mark.parametrize(("groups", "dilation"), [(1, 1), (2, 3), (4, 1)])
def test_conv_of_signals(groups, dilation):
    for (length, kx, stride), given in itertools.product(GEOMETRIES, ("same", (9, 2))):
        edges = keras_padding(length, kx, stride, dilation) if given == "same" else given

        def function(x, w, b, edges=edges, stride=stride):
            return functional.conv1d(functional.pad(x, edges), w, b, stride, 0, dilation, groups)

        settings = {"kx": kx, "sliding": stride, "groups": groups, "dilation": dilation}
        agrees(units.Conv1D, (2, length, 4), function, n_kernels=4, padding=given, **settings)


def test_deconv_of_signals():
    for length, kx, stride in GEOMETRIES:
        settings, shape = {"kx": kx, "sliding": stride, "n_channels": 2}, (2, length, 3)

        def whole(x, w, stride=stride):
            return functional.conv_transpose1d(x, w, stride=stride)

        def same(x, w, size=length * stride, stride=stride):
            before = keras_padding(size, w.shape[2], stride)[0]
            return functional.pad(whole(x, w, stride), (0, stride))[..., before : before + size]

        agrees(units.Deconv1D, shape, whole, **settings)
        agrees(units.Deconv1D, shape, same, **settings, padding="same")
        case = LayerCase(
            units.Deconv1D, [shape], settings | {"average": True, "unsafe_padding": True}
        )
        assert list(case.gradient_faults()) == []


@pytest.mark.parametrize("ceil_mode", [True, False])
def test_poolings_of_signals(ceil_mode):
    for length, kx, stride in GEOMETRIES:
        edges, window = keras_padding(length, kx, stride), (kx, stride)

        def largest(x, edges=edges, window=window):
            return functional.max_pool1d(functional.pad(x, edges, value=-np.inf), *window)

        def mean(x, edges=edges, window=window):
            sums, counts = (
                functional.avg_pool1d(functional.pad(y, edges), *window) for y in (x, x**0)
            )
            return sums / counts.detach()

        settings = {"kx": kx, "sliding": stride, "padding": "same", "ceil_mode": ceil_mode}
        agrees(units.MaxPooling1D, (2, length, 3), largest, **settings)
        agrees(units.AvgPooling1D, (2, length, 3), mean, **settings)
    agrees(units.MaxPooling1D, (2, 9, 3), lambda x: functional.max_pool1d(x, 3), kx=3)


@pytest.mark.parametrize("kind", [units.Conv, units.Deconv, units.MaxPooling, units.AvgPooling])
def test_same_padding_of_images_treats_each_axis_so(kind):
    own = {units.Conv: {"n_kernels": 2}, units.Deconv: {"n_channels": 2}}.get(kind, {})
    for (width, kx, x), (height, ky, y) in zip(GEOMETRIES, GEOMETRIES[::-1][5:], strict=False):
        source, settings = (
            normal(2, height, width, 3),
            {"kx": kx, "ky": ky, "sliding": (x, y), **own},
        )
        layer = forward(kind, source, **settings, padding="same")
        if kind is units.Deconv:
            height, width = height * y, width * x
            settings |= {"output_sample_shape": (height, width, 2), "average": False}
        else:
            assert layer.output.shape[1:3] == (-(-height // y), -(-width // x))
        (left, right), (top, bottom) = keras_padding(width, kx, x), keras_padding(height, ky, y)
        explicit = forward(kind, source, **settings, padding=(left, top, right, bottom))
        close(layer.output, explicit.output.numpy())
        close(forward(kind, source, **layer.settings()).output, explicit.output.numpy())


def test_a_tied_deconv_restores_an_odd_length():
    wf = StandardWorkflow(input_shape=(9, 2))
    code = units.Conv1D(wf, n_kernels=3, kx=4, sliding=2, padding="same")(wf.input)
    assert units.Deconv1D(wf).tie(code)(code).output.shape[1:] == (9, 2)


@pytest.mark.parametrize(
    "how", [{}, {"mode": "bilinear"}, {"mode": "bilinear", "align_corners": True}]
)
def test_upsample(how):
    for shape in ((2, 5, 3, 2), (1, 1, 4, 1)):
        for target in ({"factor": 2}, {"factor": (3, 1)}, {"size": (7, 2)}, {"size": (1, 13)}):
            check_with_pytorch(units.Upsample, shape, **how, **target)
    check_with_pytorch(units.Upsample, (2, 5, 3), **how, factor=4)


def test_every_order_of_axes():
    for axes in itertools.permutations((1, 2, 3)):
        check_with_pytorch(units.Permute, (2, 3, 4, 5), axes=(0, *axes))


@pytest.mark.parametrize("gate", [(2, 5), (2, 1, 1, 5), (2, 3, 4, 1), (2, 1, 4, 5), (2, 1, 1, 1)])
def test_a_gate_repeats_on_either_side(gate):
    check_with_pytorch(units.Multiply, (2, 3, 4, 5), gate)
    check_with_pytorch(units.Multiply, gate, (2, 3, 4, 5))


def test_scale_without_a_shift_and_clip_on_one_side():
    check_with_pytorch(units.Scale, (3, 4, 5), include_bias=False, activation="silu")
    check_with_pytorch(units.Clip, (3, 9), high=0.5)


@pytest.mark.parametrize(
    ("kind", "shapes", "settings", "cause"),
    [
        (units.Conv1D, [(2, 4, 4, 3)], {"n_kernels": 1, "kx": 2}, "must be signals"),
        (units.Conv1D, [(2, 4, 3)], {"n_kernels": 1, "kx": 5}, "not fit signals of length 4"),
        (
            units.MaxPooling1D,
            [(2, 4, 3)],
            {"kx": 9, "ceil_mode": False},
            "not fit signals of length 4",
        ),
        (units.MaxPooling1D, [(2, 4, 3)], {"kx": 2, "padding": "valid"}, 'must be "same", a'),
        (units.GlobalMaxPooling, [(2, 3)], {}, "must be signals .* or images"),
        (units.Reshape, [(2, 6)], {"shape": (4, -1)}, "cannot take the shape"),
        (units.Reshape, [(2, 1)], {"shape": (-1, -1)}, "cannot take the shape"),
        (units.Reshape, [(2, 6)], {"shape": (0, -1)}, "cannot take the shape"),
        (units.Permute, [(2, 3, 4)], {"axes": (2, 1)}, "from 0 to 2"),
        (units.Permute, [(2, 3, 4)], {"axes": (1, 0, 2)}, "0 first"),
        (units.Pad, [(2, 3, 4)], {"padding": (1, 1, 1, 1)}, "takes 2 numbers"),
        (units.Upsample, [(2, 3, 4)], {}, "either a factor or a size"),
        (units.Upsample, [(2, 3, 4)], {"factor": 1.5}, "whole number"),
        (units.Upsample, [(2, 3, 4)], {"factor": 2, "align_corners": True}, "bilinear"),
        (units.Clip, [(2, 3)], {"low": 1, "high": 0}, "in order"),
        (units.Multiply, [(2, 3, 4, 5), (2, 1, 4, 1)], {}, "must be alike, unless"),
        (units.Multiply, [(2, 3), (1, 3)], {}, "must be alike, unless"),
    ],
)
def test_what_does_not_fit_is_refused(kind, shapes, settings, cause):
    with pytest.raises(JariloError, match=f"^{kind.__name__}: .*{cause}"):
        LayerCase(kind, shapes, settings).wire()
