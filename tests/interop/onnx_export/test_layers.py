"""onnxruntime against `predict`, for each kind of layer, setting and activation."""

import itertools

import numpy as np
import pytest

from jarilo import StandardWorkflow
from jarilo.interop.onnx_export.layers import EXPORTERS
from jarilo.model import weights
from jarilo.ops.activations import ACTIVATIONS
from jarilo.units import (
    Activation,
    Add,
    All2All,
    AvgPooling,
    BatchNorm,
    Concat,
    Conv,
    Cutter,
    Deconv,
    Depooling,
    Dropout,
    GlobalAvgPooling,
    LayerNorm,
    LocalResponseNorm,
    MaxAbsPooling,
    MaxPooling,
    Multiply,
    StochasticPooling,
)
from tests.interop.onnx_export.runtime import assert_agrees
from tests.workflows.nets import QUIET

IMAGE = (7, 10, 4)
SAMPLE_SHAPES = [IMAGE, (5,), (3, 5), (2, 3, 4, 5)]
UNEVEN = {"kx": 3, "ky": 2, "padding": (2, 0, 1, 1), "sliding": (2, 3)}
WINDOWS = [
    {"kx": 2, "ky": 2},
    {"kx": 3, "ky": 4, "sliding": (2, 1)},
    {"kx": 3, "ky": 3, "sliding": 2, "padding": 1},
    {"kx": 1, "ky": 2, "sliding": 4},
    {"kx": 4, "ky": 3, "padding": (3, 0, 1, 2), "sliding": (3, 2)},
]
POOLINGS = [
    (MaxPooling, {}),
    (MaxAbsPooling, {}),
    (StochasticPooling, {}),
    (StochasticPooling, {"by_magnitude": True}),
]
ALONE = [
    (All2All, {"outputs": 3}),
    (All2All, {"outputs": (2, 3, 4), "weights_transposed": True}),
    (All2All, {"outputs": (2, 3), "include_bias": False}),
    (Conv, {"n_kernels": 3, **UNEVEN}),
    (Conv, {"n_kernels": 3, **UNEVEN, "weights_transposed": True, "include_bias": False}),
    (Conv, {"n_kernels": 6, **UNEVEN, "groups": 2, "dilation": (1, 3)}),
    (Conv, {"n_kernels": 4, "kx": 3, "ky": 3, "groups": 4, "padding": 4}),
    (Deconv, {"n_channels": 2, **UNEVEN, "average": False, "include_bias": True}),
    (Deconv, {"n_channels": 2, **UNEVEN, "unsafe_padding": True, "include_bias": True}),
    (Deconv, {"n_channels": 3, "kx": 4, "ky": 4, "sliding": 2, "padding": 2}),
    (Deconv, {"output_sample_shape": (21, 19, 2), **UNEVEN, "unsafe_padding": True}),
    (Deconv, {"n_channels": 1, **UNEVEN, "average": False, "weights_transposed": True}),
    (Cutter, {"padding": (1, 2, 3, 0)}),
    (GlobalAvgPooling, {}),
    (Dropout, {}),
    (Activation, {"activation": "linear", "factor": -2.5}),
    (Activation, {"activation": "leaky_relu", "factor": 0.3}),
    (Activation, {"activation": "leaky_relu", "factor": 0}),
    (LocalResponseNorm, {"alpha": 0}),
    (LocalResponseNorm, {"beta": 0}),
    (LocalResponseNorm, {"n": 99, "alpha": 0.1}),
    (MaxPooling, {"kx": 12, "ky": 9}),
    (AvgPooling, {"kx": 12, "ky": 9, "count_padding": True}),
]
OF_ANY_SHAPE = [
    (All2All, {"outputs": 3}),
    (Activation, {"activation": "sincos"}),
    (BatchNorm, {"epsilon": 0.1, "activation": "gelu"}),
    (LayerNorm, {"epsilon": 0.1, "activation": "relu"}),
    (LocalResponseNorm, {"n": 2, "k": 1.5, "alpha": 0.3, "beta": 0.6}),
]


@pytest.fixture
def check(tmp_path):
    """Compare the net that `build(wf, input)` makes, with random weights and statistics."""

    def compare(build, shape=IMAGE, spread=2.0):
        random = np.random.default_rng(0)
        inputs = random.normal(0, spread, (3, *shape)).astype(np.float32)
        workflow = StandardWorkflow(input_shape=shape, **QUIET)
        build(workflow, workflow.input)
        workflow.predict(inputs)
        for array in weights.state(workflow.layers).values():
            array.assign(array.numpy() + random.uniform(-0.2, 0.2, array.shape))
        assert_agrees(workflow, inputs, tmp_path)

    return compare


def test_every_exporter_is_compared_here():
    tested = {kind for kind, _ in ALONE + OF_ANY_SHAPE + POOLINGS}
    assert tested | {Add, Concat, Depooling, Multiply} == EXPORTERS.keys()


@pytest.mark.parametrize(("kind", "settings"), ALONE)
def test_a_layer_alone(check, kind, settings):
    check(lambda wf, x: kind(wf, **settings)(x))


@pytest.mark.parametrize("shape", SAMPLE_SHAPES)
@pytest.mark.parametrize(("kind", "settings"), OF_ANY_SHAPE)
def test_samples_of_any_shape(check, kind, settings, shape):
    check(lambda wf, x: kind(wf, **settings)(x), shape)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_alone_and_fused(check, activation):
    for spread in (2.0, 100.0):
        check(lambda wf, x: Activation(wf, activation=activation)(x), spread=spread)
    check(lambda wf, x: Conv(wf, n_kernels=3, **UNEVEN, activation=activation)(x))


@pytest.mark.parametrize(
    ("kind", "settings"), [*POOLINGS, (AvgPooling, {}), (AvgPooling, {"count_padding": True})]
)
def test_ragged_and_padded_windows(check, kind, settings):
    for windows, ceil_mode in itertools.product(WINDOWS, (True, False)):
        given = {**windows, **settings, "ceil_mode": ceil_mode}
        check(lambda wf, x, given=given: kind(wf, **given)(x))


@pytest.mark.parametrize(("kind", "settings"), POOLINGS)
def test_depooling_finds_the_same_winners_also_among_ties(check, kind, settings):
    def build(wf, x):
        pooled = kind(wf, **WINDOWS[2], **settings)(Activation(wf, activation="relu")(x))
        changed = Conv(wf, n_kernels=4, kx=1, ky=1)(pooled)
        Add(wf)(Depooling(wf)(changed, pooled), Depooling(wf)(pooled))

    check(build)


@pytest.mark.parametrize("shape", SAMPLE_SHAPES)
def test_branches(check, shape):
    def build(wf, x, axis):
        y = Activation(wf, activation="tanh")(x)
        Concat(wf, axis=axis)(Multiply(wf)(x, y), Add(wf, activation="relu")(x, y, x), x)

    for axis in (*range(1, len(shape) + 1), -1):
        check(lambda wf, x, axis=axis: build(wf, x, axis), shape)


def test_a_tied_deconv_restores_a_size_that_the_stride_does_not_divide(check):
    def build(wf, x):
        code = Conv(wf, n_kernels=3, kx=3, ky=2, sliding=(4, 3), name="a/b")(x)
        Deconv(wf, unsafe_padding=True, activation="tanh").tie(code)(code)

    check(build)


def test_many_channels_as_the_runtime_rewrites_them(check):
    def build(wf, x):
        x = BatchNorm(wf, activation="relu")(Conv(wf, n_kernels=16, kx=3, ky=3, padding=1)(x))
        pools = [kind(wf, **WINDOWS[4])(x) for kind in (MaxPooling, AvgPooling)]
        All2All(wf, outputs=3)(LayerNorm(wf)(Add(wf)(*pools)))

    check(build)
