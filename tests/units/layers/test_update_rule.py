"""The update that a gradient unit applies itself, against Veles' rule in naive loops."""

import numpy as np
import pytest

from jarilo import Array, JariloError, Workflow
from jarilo.errors import DivergenceError, GraphError
from jarilo.units import All2All, Conv, Deconv, GradientCompressor, LANSUpdate
from tests.units.layers.oracles import VelesRule, bias_settings
from tests.units.layers.rig import (
    GEOMETRY,
    IMAGES,
    NUMPY,
    a_conv,
    close,
    forward,
    gradient_of,
    normal,
    ran,
)

LAYERS = {
    "all2all": (All2All, (3, 5), {"outputs": 4}),
    "conv": (Conv, IMAGES, GEOMETRY),
    "deconv": (Deconv, (2, 5, 4, 4), {**GEOMETRY, "n_channels": 3, "unsafe_padding": True}),
}
ACCUMULATION = {"accumulate_gradient": True, "acc_alpha": 0.7, "acc_beta": 0.2, "gd_alpha": 0.6}
SHARED = {"learning_rate": 0.03, "weights_decay": 0.3, "l1_vs_l2": 0.4, "gradient_moment": 0.9}
WHOLE = {
    **SHARED,
    **ACCUMULATION,
    "gd_beta": 0.3,
    "factor_ortho": 0.5,
    "learning_rate_bias": 0.02,
    "weights_decay_bias": 0.1,
    "l1_vs_l2_bias": 0.8,
    "gradient_moment_bias": 0.5,
}
RULES = {
    "defaults": {},
    "the bias follows": SHARED,
    "the bias opts out": {**SHARED, "learning_rate_bias": 0.0, "gradient_moment_bias": 0.0},
    "accumulation alone": {"accumulate_gradient": True},
    "whole": WHOLE,
    "not applied": {**WHOLE, "apply_gradient": False},
}


def follow(layer, settings, changes):
    """Run a step after each of `changes`, and compare all that the rule keeps."""
    unit = gradient_of(layer, **settings)
    unit.initialize(NUMPY)
    rows = np.transpose if layer.weights_transposed else np.asarray
    views = {"weights": rows, "bias": np.atleast_2d}
    rules = {part: VelesRule(view(getattr(layer, part).numpy())) for part, view in views.items()}
    for step, change in enumerate(changes):
        settings = settings | change
        for name, value in change.items():
            setattr(unit, name, value)
        unit.err_output.assign(normal(*layer.output.shape, seed=step).numpy())
        layer.run()
        unit.run()
        for part, view in views.items():
            rule, own = rules[part], bias_settings(settings) if part == "bias" else settings
            rule.step(view(getattr(unit, f"gradient_{part}").numpy()), own)
            close(view(getattr(layer, part).numpy()), rule.weights)
            if own.get("gradient_moment"):
                close(view(getattr(unit, f"gradient_{part}_with_moment").numpy()), rule.moment)
            if own.get("accumulate_gradient"):
                close(view(getattr(unit, f"accumulated_gradient_{part}").numpy()), rule.accumulated)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_four_steps(name, transposed, rule):
    kind, shape, settings = LAYERS[name]
    layer = forward(kind, shape, **settings, include_bias=True, weights_transposed=transposed)
    layer.weights.mem[0, 0] = 0  # whose sign is 0
    follow(layer, RULES[rule], [{}] * 4)


@pytest.mark.parametrize("apply_gradient", [True, False])
@pytest.mark.parametrize("first", ["gradient_moment", "gradient_moment_bias"])
def test_settings_change_between_runs_even_from_zero(apply_gradient, first):
    changes = [{}, {first: 0.9}, {}, {"learning_rate": 0.1}, {"factor_ortho": 0.5}, SHARED]
    changes += [{"gradient_moment": 0.0, "weights_decay_bias": 0.2}, {"gradient_moment": 0.5}]
    follow(a_conv(), {"apply_gradient": apply_gradient}, changes)


def test_accumulation_factors_change_between_runs():
    follow(a_conv(), ACCUMULATION, [{}, {"acc_beta": 0.0}, {"gd_beta": 0.0}, {"acc_beta": 1.0}])


def test_a_bad_setting_between_runs_is_named_and_moves_nothing():
    conv = a_conv()
    unit = ran(gradient_of(conv))
    weights, unit.learning_rate_bias = conv.weights.numpy(), -1
    with pytest.raises(JariloError, match="GDConv: learning_rate_bias must be"):
        unit.run()
    close(conv.weights, weights)


def test_gradients_are_raw_and_come_from_the_weights_before_the_update():
    applied, plain = (ran(gradient_of(a_conv(), **rule)) for rule in (WHOLE, RULES["not applied"]))
    untouched = ran(gradient_of(a_conv(), apply_gradient=False))
    for name in ("err_input", "gradient_weights", "gradient_bias"):
        close(getattr(applied, name), getattr(untouched, name).numpy())
        close(getattr(plain, name), getattr(untouched, name).numpy())


def test_parts_that_are_not_needed_are_left_out():
    conv = a_conv()
    weights, bias = conv.weights.numpy(), conv.bias.numpy()
    frozen = ran(gradient_of(conv, need_gradient_weights=False))
    assert frozen.err_input and not frozen.gradient_weights and not frozen.gradient_bias
    close(conv.weights, weights)

    conv = a_conv()
    first = ran(gradient_of(conv, need_err_input=False, include_bias=False))
    assert not first.err_input and not first.gradient_bias
    close(conv.weights, weights - 0.01 * first.gradient_weights.numpy())
    close(conv.bias, bias)


def test_rate_scale_multiplies_the_rates():
    conv = a_conv()
    weights, unit = conv.weights.numpy(), gradient_of(conv)
    unit.rate_scale = Array(np.array([0.25]))
    ran(unit)
    close(conv.weights, weights - 0.0025 * unit.gradient_weights.numpy())


def test_history_survives_initialize_and_restore():
    whole, again, resumed = (gradient_of(a_conv(), **WHOLE) for _ in range(3))
    ran(whole).run()
    ran(again)
    resumed.initialize(NUMPY)
    for part in ("weights", "bias"):
        getattr(resumed, part).assign(getattr(again, part).numpy())
    resumed.restore(again.state())
    resumed.run()
    for unit in (ran(again), resumed):
        close(unit.weights, whole.weights.numpy())
        close(unit.bias, whole.bias.numpy())


def test_a_gradient_that_is_not_finite_moves_nothing_and_is_reported():
    conv = a_conv()
    weights, unit = conv.weights.numpy(), gradient_of(conv, name="encoder")
    unit.err_output.mem[0, 1, 1, 0] = np.nan
    ran(unit)
    close(conv.weights, weights)
    with pytest.raises(DivergenceError, match=r"^encoder: .*\(weights\) is not finite"):
        unit.stop()


@pytest.mark.parametrize("in_graph", [False, True])
def test_after_a_bad_gradient_only_a_unit_in_a_graph_waits_for_a_look(in_graph):
    conv = a_conv()
    weights, unit = conv.weights.numpy(), gradient_of(conv)
    unit.link_from(*[conv] * in_graph).err_output.mem[0, 1, 1, 0] = np.nan
    ran(unit).err_output.mem[0, 1, 1, 0] = 1
    unit.run()
    close(conv.weights, weights - (0 if in_graph else 0.01) * unit.gradient_weights.numpy())
    with pytest.raises(DivergenceError, match="at step 1"):
        unit.check_finite()


def compressor(conv):
    return GradientCompressor(Workflow(conv.workflow), codec="identity")


def update(conv, part="weights"):
    lans = LANSUpdate(conv.workflow)
    lans.weights = [getattr(conv, part)]
    return lans


def second_unit(conv):
    return gradient_of(conv, apply_gradient=False, name="second")


def unit_on_a_view(conv):
    twin = Conv(conv.workflow, **GEOMETRY)
    twin.input, twin.weights = conv.input, conv.weights.view(0, conv.weights.shape)
    return second_unit(ran(twin))


@pytest.mark.parametrize("late", [False, True], ids=["before initialize", "after initialize"])
@pytest.mark.parametrize(
    "add_other",
    [compressor, update, lambda conv: update(conv, "bias"), second_unit, unit_on_a_view],
)
def test_apply_gradient_is_refused_beside_a_other(add_other, late):
    conv = a_conv()
    weights, unit = conv.weights.numpy(), gradient_of(conv)
    if late:
        unit.initialize(NUMPY)
    other = add_other(conv)
    with pytest.raises(GraphError, match=f"^GDConv: .*since {other.label} .*apply_gradient=False"):
        unit.run() if late else unit.initialize(NUMPY)
    close(conv.weights, weights)
    unit.apply_gradient = False
    assert ran(unit).gradient_weights.numpy().any()


def test_units_on_other_weights_are_no_others():
    conv = a_conv()
    other = forward(Conv, conv.input, conv.workflow, **GEOMETRY)
    update(other)
    second_unit(other)
    weights = conv.weights.numpy()
    unit = ran(gradient_of(conv))
    close(conv.weights, weights - 0.01 * unit.gradient_weights.numpy())


@pytest.mark.parametrize("name", ["gradient_weights", "gradient_bias"])
def test_a_compressor_is_a_other_only_while_it_has_this_units_gradients(name):
    conv = a_conv()
    weights, other = conv.weights.numpy(), compressor(conv)
    other.gradients = [normal(5)]
    ran(other)
    unit = ran(gradient_of(conv))
    close(conv.weights, weights - 0.01 * unit.gradient_weights.numpy())
    other.gradients = [normal(5), getattr(unit, name)]
    with pytest.raises(GraphError, match=f"too late to compress its {name}"):
        unit.run()


def test_a_compressor_of_a_gradient_that_is_still_empty_is_a_other():
    conv = a_conv()
    unit = gradient_of(conv)
    compressor(conv).gradients = [unit.gradient_weights]
    with pytest.raises(GraphError, match="too late to compress its gradient_weights"):
        unit.initialize(NUMPY)
