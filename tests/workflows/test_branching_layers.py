"""Layers with several sources, late activations and groups, within a whole net."""

import numpy as np
import pytest

from jarilo import JariloError, StandardWorkflow, load
from jarilo.units import (
    Activation,
    All2All,
    Concat,
    Conv,
    Cutter,
    Deconv,
    Depooling,
    GDConv,
    GlobalAvgPooling,
    MaxAbsPooling,
    Multiply,
    StochasticPooling,
)
from jarilo.units.rates import Fixed

RANDOM = np.random.default_rng(0)
IMAGES, TARGETS = RANDOM.standard_normal((5, 8, 8, 2)), RANDOM.standard_normal((5, 3))
QUIET = {"backend": "numpy", "dtype": "float64", "progress": False, "normalization": "none"}


def net(pooling=MaxAbsPooling):
    wf = StandardWorkflow(input_shape=(8, 8, 2), **QUIET)
    x = Conv(wf, n_kernels=4, kx=3, ky=3, padding=2, dilation=2, activation="gelu")(wf.input)
    gate = Conv(wf, n_kernels=4, kx=3, ky=3, padding=1, groups=4, activation="sigmoid")(x)
    gated = Multiply(wf)(x, gate)
    x = Concat(wf)(gated, wf.input, Multiply(wf)(gated, gated))
    pooled = pooling(wf, kx=3, ky=3, sliding=2, padding=1, ceil_mode=False)(x)
    x = Conv(wf, n_kernels=10, kx=1, ky=1, groups=2)(pooled)
    x = Cutter(wf, padding=(1, 0, 2, 1))(Depooling(wf)(x, pooled))
    x = Activation(wf, activation="leaky_relu", factor=0.2)(GlobalAvgPooling(wf)(x))
    All2All(wf, outputs=3, activation="sincos")(x)
    return wf


def test_a_step_follows_the_gradient_of_the_loss():
    wf = net()

    def loss():
        return ((wf.predict(IMAGES) - TARGETS) ** 2).sum() / 2 / len(IMAGES)

    loss()
    before = {name: array.numpy() for name, array in wf.parameters().items()}
    wf.fit(IMAGES, TARGETS, steps=1, optimizer="sgd", lr=1, schedule=lambda steps: Fixed())
    gradients = {name: before[name] - array.numpy() for name, array in wf.parameters().items()}
    for name, array in wf.parameters().items():
        array.assign(before[name])
    for name, array in wf.parameters().items():
        way, losses = np.random.default_rng(1).standard_normal(array.shape), []
        for step in (1e-6, -1e-6, 0):
            array.assign(before[name] + step * way)
            losses.append(loss())
        slope = (losses[0] - losses[1]) / 2e-6
        assert np.vdot(gradients[name], way) == pytest.approx(slope, rel=1e-4), name


def test_a_saved_net_predicts_the_same_at_any_batch_size(tmp_path):
    wf = net(StochasticPooling)
    wf.fit(IMAGES, TARGETS, steps=2, seed=5)
    wf.save(tmp_path / "model")
    again = load(tmp_path / "model").predict(IMAGES, batch_size=2, backend="numpy")
    np.testing.assert_allclose(again, wf.predict(IMAGES), rtol=1e-12)


def conv(wf, **settings):
    return Conv(wf, **{"n_kernels": 4, "kx": 3, "ky": 3} | settings)(wf.input)


REFUSED = {
    "groups=4 must divide both the input's 2 channels": lambda wf: conv(wf, groups=4),
    "and n_kernels=3": lambda wf: conv(wf, groups=2, n_kernels=3),
    r"dilation=\(4, 1\) does not fit": lambda wf: conv(wf, dilation=(4, 1)),
    "dilation must be at least 1": lambda wf: conv(wf, dilation=0),
    "Deconv has no groups": lambda wf: Deconv(wf).tie(conv(wf, groups=2)),
    "Deconv has no dilation": lambda wf: Deconv(wf).tie(conv(wf, dilation=2)),
    "two inputs, not 3": lambda wf: Multiply(wf)(*[wf.input] * 3),
    "must be alike": lambda wf: Multiply(wf)(wf.input, conv(wf, padding=1)),
    "may differ only along axis -1": lambda wf: Concat(wf)(wf.input, conv(wf)),
    "axis 0 is not within the samples": lambda wf: Concat(wf, axis=0)(wf.input, wf.input),
    "axis -4 is not within the samples": lambda wf: Concat(wf, axis=-4)(wf.input, wf.input),
    "leaves nothing": lambda wf: Cutter(wf, padding=(3, 0, 5, 0))(wf.input),
    "take a factor, but not relu": lambda wf: Activation(wf, activation="relu", factor=2),
    "factor must be finite and at least 0": lambda wf: Activation(
        wf, activation="leaky_relu", factor=-1
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_mistakes(message):
    with pytest.raises(JariloError, match=message):
        REFUSED[message](StandardWorkflow(input_shape=(8, 8, 2)))


def test_link_conv_attrs_takes_groups_and_dilation():
    wf = StandardWorkflow(input_shape=(8, 8, 2))
    unit = GDConv(wf).link_conv_attrs(conv(wf, groups=2, dilation=(2, 3)))
    assert (unit.groups, unit.dilation) == (2, (2, 3))


def test_a_pooling_that_only_lends_its_winners_needs_no_error():
    wf = StandardWorkflow(input_shape=(8, 8, 2), **QUIET)
    x = conv(wf)
    guide = Conv(wf, n_kernels=4, kx=1, ky=1, name="Guide")(x)
    values, winners = (MaxAbsPooling(wf, kx=2, ky=2)(source) for source in (x, guide))
    All2All(wf, outputs=3)(Depooling(wf)(values, winners))
    with pytest.raises(JariloError, match="no error reaches Guide"):
        wf.fit(IMAGES, TARGETS)
    guide.frozen = True
    first, *_, last = wf.fit(IMAGES, TARGETS, epochs=5)
    assert last["train_loss"] < first["train_loss"]
