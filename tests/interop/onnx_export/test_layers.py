"""onnxruntime against `predict`, for each kind of layer, setting and activation."""

import itertools

import numpy as np
import onnx
import pytest

from jarilo import JariloError, StandardWorkflow, units
from jarilo.checks.layers import CASES
from jarilo.model import weights
from jarilo.ops.activations import ACTIVATIONS
from jarilo.ops.formula import _FORMS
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
    (units.GlobalMaxPooling, {"keep_axes": True}),
    (units.Upsample, {"size": (9, 23)}),
    (units.Upsample, {"size": (1, 23), "mode": "bilinear", "align_corners": True}),
    (units.Upsample, {"size": (1, 4), "mode": "bilinear"}),
]
OF_ANY_SHAPE = [
    (All2All, {"outputs": 3}),
    (Activation, {"activation": "sincos"}),
    (BatchNorm, {"epsilon": 0.1, "activation": "gelu"}),
    (LayerNorm, {"epsilon": 0.1, "activation": "relu"}),
    (LocalResponseNorm, {"n": 2, "k": 1.5, "alpha": 0.3, "beta": 0.6}),
    (All2All, {"outputs": 3, "flatten": False, "weights_transposed": True}),
    (units.Scale, {}),
    (units.Softmax, {}),
    (units.RMSNorm, {"epsilon": 0.1}),
    (units.Reshape, {"shape": (1, -1, 5)}),
]
ON_SIGNALS = [
    (units.Conv1D, {"n_kernels": 6, "kx": 3, "groups": 2, "dilation": 2, "padding": (3, 0)}),
    (units.Deconv1D, {"n_channels": 2, "kx": 3, "sliding": 2, "include_bias": True}),
    (units.Deconv1D, {"n_channels": 2, "kx": 3, "average": True, "unsafe_padding": True}),
    (units.AvgPooling1D, {"kx": 4, "sliding": 3, "padding": 1, "count_padding": True}),
    (units.GlobalAvgPooling, {}),
    (units.Upsample, {"factor": 3}),
    (units.Upsample, {"size": 17, "mode": "bilinear"}),
]
# A model of packed tokens exports to a Hugging Face folder.
FOR_TOKENS = [
    x
    for x in CASES
    if x.run.kind is units.TokenEmbedding or x.run.kind.packed.name in ("ONLY", "ENDS")
]


def shaken(workflow):
    """Initial values such as 0 and 1 would hide a forgotten term or factor."""
    random = np.random.default_rng(1)
    for array in weights.state(workflow.model.complete()).values():
        array.assign(array.numpy() + random.uniform(-0.2, 0.2, array.shape))
    return workflow


@pytest.fixture
def check(tmp_path):
    """Compare the net that `build(wf, input)` makes, with random weights and statistics."""

    def compare(build, shape=IMAGE, spread=2.0):
        random = np.random.default_rng(0)
        inputs = random.normal(0, spread, (3, *shape)).astype(np.float32)
        workflow = StandardWorkflow(input_shape=shape, **QUIET)
        build(workflow, workflow.input)
        assert_agrees(shaken(workflow), inputs, tmp_path)

    return compare


@pytest.mark.parametrize("row", [x for x in CASES if x not in FOR_TOKENS], ids=lambda x: x.name)
def test_each_row_of_the_table_of_cases(row, tmp_path):
    """Every layer has a row there, so a new one fails here until it has a form."""
    case, random = row.run, np.random.default_rng(0)
    ids = case.settings.get("n_ids")
    inputs = {
        f"x{place}": random.integers(0, ids, shape) if ids else random.normal(size=shape)
        for place, shape in enumerate(case.shapes)
    }
    shapes = {name: x.shape[1:] for name, x in inputs.items()}
    wf = StandardWorkflow(input_shape=shapes, input_dtype="int32" if ids else None, **QUIET)
    sources = [case.before(wf)(x) if case.before else x for x in wf.inputs.values()]
    case.kind(wf, **case.settings)(*sources)
    assert_agrees(shaken(wf), inputs, tmp_path)


def test_packed_tokens_are_refused_by_name(tmp_path):
    wf = StandardWorkflow(input_shape=5, input_dtype="int32", **QUIET)
    units.TokenPooling(wf)(units.TokenEmbedding(wf, n_ids=3, outputs=4)(wf.input))
    with pytest.raises(JariloError, match="TokenEmbedding, TokenPooling to ONNX: packed tokens"):
        wf.export(tmp_path / "model.onnx")


@pytest.mark.parametrize(("kind", "settings"), ON_SIGNALS)
def test_signals(check, kind, settings):
    check(lambda wf, x: kind(wf, **settings)(x), (11, 4))


@pytest.mark.parametrize("shape", SAMPLE_SHAPES)
def test_a_gate_of_channels(check, shape):
    check(lambda wf, x: Multiply(wf)(All2All(wf, outputs=shape[-1])(x), x), shape)


def test_shared_weights_are_in_the_file_once(check, tmp_path):
    def build(wf, x):
        conv = Conv(wf, n_kernels=4, kx=3, ky=3, activation="tanh")
        conv(conv(x))

    check(build)
    assert len(onnx.load(tmp_path / "model.onnx").graph.initializer) == 2


@pytest.mark.parametrize("name", [*_FORMS, "clip"])
def test_whatever_a_formula_may_use_needs_no_form(check, monkeypatch, name):
    monkeypatch.setattr(units.Layer, "classes", {})
    function = getattr(np, name)

    class Own(units.Elementwise):
        def formula(self, x):
            if name in ("where", "clip"):
                return np.where(x > 0, x, 2) if name == "where" else np.clip(x, -1, None)
            if name.startswith("bitwise") or name == "invert":
                return function(*[x > -1, x < 1][: function.nin]) * x
            y = np.floor(abs(x)) + 1 if "equal" in name else abs(x) / 9 + 0.1
            return function(*[y, 2 if "equal" in name else x][: function.nin]) - x

    check(lambda wf, x: Own(wf)(x))


def test_a_form_of_the_users_sees_the_layers_layout(check, monkeypatch, tmp_path):
    monkeypatch.setattr(units.Layer, "classes", {})

    class Cube(units.Layer):
        gain = units.parameter("scale", lambda layer: layer.input.shape[-1:], fill=1)

        def numpy_run(self):
            self.output.assign(self.gain.mem * self.input.mem**3)

        def onnx_form(self, graph, x):
            return graph.add("Mul", graph.add("Pow", x, 3.0), self.gain.numpy())

    class Changed(Cube):
        def numpy_run(self):
            self.output.assign(self.input.mem)

    class Misspelt(Cube):
        def onnx_form(self, graph, x):
            return graph.add("Power", x, 3.0)

    check(lambda wf, x: Cube(wf)(Conv(wf, n_kernels=3, **UNEVEN)(x)))
    for kind, cause in ((Changed, "cannot export Changed.*onnx_form"), (Misspelt, "valid.*Power")):
        with pytest.raises(JariloError, match=cause):
            check(lambda wf, x, kind=kind: kind(wf)(x))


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
