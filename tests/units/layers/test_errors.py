"""Bad settings and shapes: each is a JariloError that starts with the unit's name."""

import re
from contextlib import contextmanager

import numpy as np
import pytest

from jarilo import Array, JariloError, Workflow
from jarilo.units import (
    Add,
    All2All,
    AvgPooling,
    Conv,
    Deconv,
    GDConv,
    MaxPooling,
    compute_padding,
)
from tests.units.layers.rig import GEOMETRY, IMAGES, NUMPY, a_conv, gradient_of, normal, ran

SETTINGS = {
    Conv: GEOMETRY,
    Deconv: {"kx": 3, "ky": 2, "n_channels": 2, "unsafe_padding": True},
    All2All: {"outputs": 4},
    MaxPooling: {"kx": 2, "ky": 2},
    AvgPooling: {"kx": 2, "ky": 2},
    Add: {},
}
BAD_SETTINGS = [
    *((Conv, "kx", value) for value in (0, -1, 2.0, "3", True, (3, 3))),
    *((Conv, "padding", value) for value in (-1, (1, 1), (1, 1, 1, 0.5), "wide")),
    *((Conv, "sliding", value) for value in (0, (1, 1, 1), ())),
    *((Conv, "weights_stddev", value) for value in (-0.1, np.nan, "0.1")),
    (Conv, "n_kernels", 0),
    (Conv, "activation", "str"),
    (Conv, "weights_filling", "gabor"),
    (Conv, "bias_filling", None),
    (Conv, "include_bias", "no"),
    (Conv, "weights_transposed", "no"),
    (Deconv, "ky", "2"),
    (Deconv, "padding", -1),
    (Deconv, "n_channels", 0),
    (Deconv, "output_sample_shape", (5, 5)),
    (Deconv, "average", "no"),
    (Deconv, "unsafe_padding", None),
    *((All2All, "outputs", value) for value in (0, (), (2, -1), 1.5)),
    (MaxPooling, "kx", 0),
    (AvgPooling, "sliding", (1, 0)),
    (Add, "activation", "max"),
]
BAD_RULES = [
    ("learning_rate", -1),
    ("learning_rate", [0.1, 0.2]),
    ("learning_rate_bias", np.inf),
    ("weights_decay", None),
    ("weights_decay_bias", -1),
    ("l1_vs_l2", 1.5),
    ("gradient_moment_bias", 2),
    ("factor_ortho", "1"),
    ("acc_beta", np.nan),
    ("err_input_alpha", None),
    ("err_input_beta", np.nan),
    *((name, "no") for name in ("need_err_input", "need_gradient_weights", "apply_gradient")),
    *((name, "no") for name in ("accumulate_gradient", "include_bias")),
]


@contextmanager
def refused(cause):
    with pytest.raises(JariloError, match=f"^culprit: .*{re.escape(cause)}"):
        yield


def layer_of(kind, name="culprit"):
    layer = kind(Workflow(), **SETTINGS[kind], name=name)
    layer.input, layer.inputs = normal(*IMAGES), [normal(*IMAGES)] * 2
    return layer


@pytest.mark.parametrize(("kind", "name", "value"), BAD_SETTINGS)
def test_a_bad_setting_as_a_keyword_or_an_attribute(kind, name, value):
    workflow = Workflow()
    with refused(name):
        kind(workflow, **SETTINGS[kind] | {name: value}, name="culprit")
    assert not workflow.units_of(kind)
    layer = layer_of(kind)
    setattr(layer, name, value)
    with refused(name):
        layer.initialize(NUMPY)


@pytest.mark.parametrize(("name", "value"), BAD_RULES)
def test_a_bad_gradient_setting_as_a_keyword_or_an_attribute(name, value):
    with refused(f"{name} must be"):
        gradient_of(a_conv(), **{name: value}, name="culprit")
    unit = gradient_of(a_conv(), include_bias=True, name="culprit")
    setattr(unit, name, value)
    with refused(f"{name} must be"):
        unit.initialize(NUMPY)


@pytest.mark.parametrize("kind", [*SETTINGS, *(kind.gradient_unit for kind in SETTINGS)])
def test_an_unknown_keyword(kind):
    with pytest.raises(JariloError, match=f"{kind.__name__}.*unpack_size"):
        kind(Workflow(), **SETTINGS.get(kind, {}), unpack_size=16)


@pytest.mark.parametrize(
    ("kind", "attributes", "cause"),
    [
        (Conv, {"input": None}, "input must be set or linked"),
        (Conv, {"kx": None}, "kx must be set or linked"),
        (Conv, {"input": Array()}, "input is still empty"),
        (Conv, {"input": np.ones(IMAGES)}, "input must be an Array"),
        (Conv, {"input": Array(np.ones(IMAGES, np.uint8))}, "float32 or float64, not uint8"),
        (Conv, {"input": normal(2, 5, 6)}, "must be images"),
        (Conv, {"input": normal(0, 5, 6, 3)}, "no samples"),
        (Conv, {"ky": 7}, "does not fit images that are 6 wide and 5 high"),
        (Conv, {"padding": 10**6, "sliding": 10**6}, "with their padding"),
        (Conv, {"weights": normal(18, 4)}, "weights must have shape (4, 18), not (18, 4)"),
        (Conv, {"weights": np.ones((4, 18))}, "weights must be an Array"),
        (Conv, {"weights": Array(np.ones((4, 18), np.float32))}, "weights holds float32"),
        (Conv, {"bias": normal(3)}, "bias must have shape (4,)"),
        (Conv, {"output": None}, "output must be an Array"),
        (Conv, {"seed": -1}, "seed"),
        (Deconv, {"bias": normal(2)}, "set include_bias"),
        (Deconv, {"n_channels": None}, "give it n_channels"),
        (Deconv, {"n_kernels": 4}, "needs an input of (2, 5, 6, 4)"),
        (Deconv, {"padding": 4}, "leaves nothing"),
        (Deconv, {"unsafe_padding": False}, "the padding must be (2, 1, 2, 1)"),
        (Deconv, {"output_shape_source": normal(3, 6, 8, 2)}, "needs an input of (3,"),
        (Deconv, {"output_shape_source": normal(2, 6, 8, 1)}, "n_channels is 2"),
        (Deconv, {"output_shape_source": (2, 6, 8, 2)}, "output_shape_source must be an Array"),
        (Deconv, {"output_shape_source": Array()}, "output_shape_source is still empty"),
        (All2All, {"input": Array(np.float64(1))}, "no samples"),
        (All2All, {"outputs": 10**8}, "has over"),
        (All2All, {"weights": normal(4, 89)}, "weights must have shape (4, 90)"),
        (MaxPooling, {"input": normal(2, 5)}, "must be images"),
        (MaxPooling, {"kx": 9}, "does not fit"),
        (AvgPooling, {"kx": 10**9, "sliding": 10**9}, "with their padding"),
        (Add, {"inputs": [normal(2, 3)]}, "two or more"),
        (Add, {"inputs": normal(2, 3)}, "a list of Arrays"),
        (Add, {"inputs": [normal(2, 3), normal(1, 3)]}, "(2, 3) and float64 of (1, 3)"),
    ],
)
def test_a_layer_that_cannot_be_initialized(kind, attributes, cause):
    layer = layer_of(kind)
    for name, value in attributes.items():
        setattr(layer, name, value)
    with refused(cause):
        layer.initialize(NUMPY)


@pytest.mark.parametrize("kind", SETTINGS)
def test_an_err_output_that_does_not_fit(kind):
    layer = ran(layer_of(kind, "layer"))
    unit, (batch, *sample) = gradient_of(layer, name="culprit"), layer.output.shape
    wider = normal(batch, *sample[:-1], sample[-1] + 1)
    single = Array(np.ones((batch, *sample), np.float32))
    for unit.err_output in (None, normal(batch + 1, *sample), wider, single, single.numpy()):
        with refused("err_output"):
            unit.initialize(NUMPY)


@pytest.mark.parametrize(
    ("kind", "name", "value", "cause"),
    [
        (Conv, "err_input", None, "err_input must be an Array"),
        (Conv, "gradient_weights", np.ones(3), "gradient_weights must be an Array"),
        (Conv, "bias", np.ones(4), "bias must be an Array"),
        (Conv, "rate_scale", normal(2), "rate_scale"),
        (Deconv, "hits", np.ones((2, 6, 8, 2)), "hits must be an Array"),
        (Deconv, "hits", normal(2, 6, 8, 2), "hits holds float64, where int32"),
        (Deconv, "hits", Array(np.ones(3, np.int32)), "hits must have shape"),
        (MaxPooling, "input_offset", normal(2, 3, 3, 3), "input_offset holds float64"),
        (Add, "err_input_beta", 1, "no alpha or beta"),
    ],
)
def test_a_gradient_unit_that_cannot_be_initialized(kind, name, value, cause):
    layer = ran(layer_of(kind, "layer"))
    unit = kind.gradient_unit(layer.workflow, name="culprit")
    unit.link_attrs(layer, *(linked for linked in unit.from_forward if linked != name))
    unit.err_output = normal(*layer.output.shape)
    setattr(unit, name, value)
    with refused(cause):
        unit.initialize(NUMPY)


@pytest.mark.parametrize(
    ("kind", "backward", "name", "value"),
    [
        (Conv, False, "input", normal(*IMAGES)),
        (Conv, False, "output", Array()),
        (Conv, False, "include_bias", False),
        (Conv, False, "padding", 0),
        (Deconv, False, "n_channels", 3),
        (Deconv, False, "average", False),
        (Add, False, "activation", "relu"),
        (Conv, True, "apply_gradient", False),
        (Conv, True, "accumulate_gradient", True),
        (Conv, True, "rate_scale", normal(1)),
        (MaxPooling, True, "err_input_beta", 1),
    ],
)
def test_a_change_that_would_have_no_effect_is_refused(kind, backward, name, value):
    unit = ran(layer_of(kind))
    unit = ran(gradient_of(unit)) if backward else unit
    setattr(unit, name, value)
    with pytest.raises(JariloError, match=rf"{unit.label}\.{name} has changed since initialize"):
        unit.run()


def test_calls_and_partners_of_the_wrong_kind():
    conv = a_conv()
    pooling = MaxPooling(conv.workflow, kx=2, ky=2, name="culprit")
    with refused("call it with layers"):
        pooling(conv.output)
    with refused("one input, not 2"):
        pooling(conv, conv)
    with refused("has no input yet"):
        pooling(Add(conv.workflow))
    assert pooling(conv).output.shape == (2, 3, 2, 4)
    with pytest.raises(JariloError, match="GDConv: it serves a Conv"):
        GDConv(conv.workflow, pooling)
    with pytest.raises(JariloError, match="Deconv can be tied to a Conv"):
        Deconv(conv.workflow).tie(pooling)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((0, 8, 4, 4, 2), "sx"), ((8, 8, 4, 4.0, 2), "ky"), ((8, 8, 2, 2, 3), "skips pixels")],
)
def test_compute_padding_checks_its_arguments(arguments, cause):
    with pytest.raises(JariloError, match=cause):
        compute_padding(*arguments)


def test_no_activation_is_linear():
    layers = Add(None, activation=None), All2All(None, outputs=2, activation=None)
    assert [layer.settings()["activation"] for layer in layers] == ["linear"] * 2


def test_veles_output_sample_shape_points_to_outputs():
    with pytest.raises(JariloError, match=r"^All2All: give it outputs.*output_sample_shape"):
        All2All(None, output_sample_shape=10)
