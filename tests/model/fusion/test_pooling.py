"""Which convolutions are fused with their poolings, and that they then learn as numpy does."""

import numpy as np
import pytest

from jarilo import StandardWorkflow, units
from jarilo.checks.case import compare
from jarilo.devices import open_device

SHAPE = (7, 6, 3)
IMAGES = np.random.default_rng(0).standard_normal((7, *SHAPE))
LABELS = np.arange(7) % 4


def conv(wf, x, activation="relu", frozen=False, **settings):
    shape = {"n_kernels": 4, "kx": 3, "ky": 3, "padding": 1} | settings
    layer = units.Conv(wf, **shape, activation=activation)(x)
    layer.frozen = frozen
    return layer


def pool(wf, x, **settings):
    return units.MaxPooling(wf, **{"kx": 2, "ky": 2} | settings)(x)


def forked(wf, x):
    code = conv(wf, x)
    return units.Add(wf)(pool(wf, code), units.AvgPooling(wf, kx=2, ky=2)(code))


def shortcut(wf, x):
    x = conv(wf, x)
    return units.Add(wf)(pool(wf, x), pool(wf, conv(wf, x)))


# Each net, and the kernels that its last MaxPooling and its last Conv's gradient unit start with.
NETS = {
    "thin": (lambda wf, x: pool(wf, conv(wf, x)), None, "sum_picked"),
    "an Activation between": (
        lambda wf, x: pool(wf, units.Activation(wf, activation="relu")(conv(wf, x, None))),
        None,
        "sum_picked",
    ),
    "an error to pass on": (shortcut, None, "sum_picked"),
    "frozen": (lambda wf, x: pool(wf, conv(wf, conv(wf, x), frozen=True)), None, "make_delta"),
    "grouped": (lambda wf, x: pool(wf, conv(wf, conv(wf, x), groups=2)), "choose", "make_delta"),
    "overlapping": (lambda wf, x: pool(wf, conv(wf, x), sliding=1), "pool", "make_delta"),
    "two readers": (forked, "pool", "make_delta"),
    "depooled": (lambda wf, x: units.Depooling(wf)(pool(wf, conv(wf, x))), "pool", "make_delta"),
}


def trained(wire, device):
    wf = StandardWorkflow(input_shape=SHAPE, backend=device)
    units.GlobalAvgPooling(wf)(wire(wf, wf.input))
    wf.fit(IMAGES, LABELS, batch_size=3, optimizer="sgd", lr=0.5, progress=False)
    return wf


def first_kernel(unit):
    return next((launch.name for launch in unit.launches), None)


@pytest.mark.parametrize("name", NETS)
def test_it_learns_and_predicts_as_numpy_does(name):
    wire, forward, backward = NETS[name]
    fused, plain = trained(wire, open_device("ocl", kernel_shape="cpu")), trained(wire, "numpy")
    assert first_kernel(fused.units_of(units.MaxPooling)[-1]) == forward
    last = fused.units_of(units.Conv)[-1]
    gradient = next(x for x in fused.units_of(units.GDConv) if x.weights is last.weights)
    assert first_kernel(gradient) == backward
    for key, array in plain.parameters().items():
        assert compare(key, fused.parameters()[key].numpy(), array.numpy()) is None
    assert compare("predictions", fused.predict(IMAGES), plain.predict(IMAGES)) is None
