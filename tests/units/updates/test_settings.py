"""Settings and lists of tensors: what is refused, and how changes reach the device."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jarilo.devices import Array, open_device
from jarilo.errors import GraphError, JariloError, JariloValueError
from jarilo.graph import Unit
from jarilo.units.updates import AdamWUpdate, LAMBUpdate, LANSUpdate, SGDUpdate

BAD_SETTINGS = [
    ("beta1", 1, "beta1 must be finite and at least 0 and below 1"),
    ("beta2", 1, "beta2 must be finite and at least 0 and below 1"),
    ("beta2", [0.9, 0.9], "beta2 must be a number"),
    ("epsilon", -1, "epsilon must be finite and at least 1e-18"),
    ("learning_rate", np.nan, "learning_rate must be finite and at least 0"),
    ("learning_rate", "0.1", "learning_rate must be a number"),
    ("learning_rate", [np.ones(2), 1], r"learning_rate\[0\] must be a number"),
    ("weights_decay", [0, -1], r"weights_decay\[1\] must be finite and at least 0"),
]


@pytest.mark.parametrize("kind", [AdamWUpdate, LAMBUpdate, LANSUpdate])
@pytest.mark.parametrize(("name", "value", "message"), BAD_SETTINGS)
def test_bad_settings_are_refused_at_construction(kind, name, value, message):
    with pytest.raises(JariloError, match=f"{kind.__name__}: {message}"):
        kind(None, **{name: value})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        *BAD_SETTINGS,
        ("learning_rate", [0.1], "one for each of the 2 tensors, not 1"),
        ("learning_rate", 1e39, "learning_rate is too large for float32"),
    ],
)
def test_a_bad_change_is_refused_until_it_is_mended(name, value, message, start, draw):
    lans = start(LANSUpdate(None, learning_rate=[0.1, 0.1]), draw([2, 3]))
    good = getattr(lans, name)
    setattr(lans, name, value)
    for _ in range(2):
        with pytest.raises(JariloError, match=message):
            lans.run()
    setattr(lans, name, good)
    lans.run()
    assert lans.step_count == 1


@pytest.mark.parametrize("sequence", [list, np.array])
def test_rates_follow_edits_in_place_and_links(sequence, start, step):
    sgd = start(SGDUpdate(None, learning_rate=sequence([1.0, 2.0])), [np.float32([0])] * 2)
    assert_array_equal(step(sgd, [1.0, 1.0]), [[-1], [-2]])
    sgd.learning_rate[1] = 8
    assert_array_equal(step(sgd, [1.0, 1.0]), [[-2], [-10]])
    source = Unit(None)
    source.learning_rate = 0
    sgd.link_attrs(source, "learning_rate")
    source.learning_rate = 16
    assert_array_equal(step(sgd, [1.0, 1.0]), [[-18], [-26]])


def test_a_step_moves_no_data_unless_a_setting_changed(kernel_device, monkeypatch):
    lans = LANSUpdate(None, learning_rate=[0.1])
    lans.weights, lans.gradients = [Array.zeros(5, np.float32)], [Array.zeros(5, np.float32)]
    lans.initialize(kernel_device)
    calls = []
    for name in ("allocate", "upload", "download"):
        monkeypatch.setattr(kernel_device, name, lambda *_, name=name: calls.append(name))
    lans.learning_rate = [0.1]
    lans.run()
    assert calls == []
    lans.learning_rate[0] = 0.2
    lans.run()
    lans.run()
    assert calls == ["upload"]


def zeros(shape=3, dtype=np.float32):
    return Array.zeros(shape, dtype)


SHARED = zeros(6)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"weights": None}, "weights must be set or linked"),
        ({"weights": zeros()}, "weights must be a list of Arrays, not Array"),
        ({"gradients": [np.zeros(3)]}, r"gradients\[0\] must be an Array, not ndarray"),
        ({"gradients": [Array()]}, "gradients is still empty"),
        ({"gradients": []}, "1 weights but 0 gradients"),
        ({"weights": [], "gradients": []}, "nothing to update"),
        ({"gradients": [zeros((1, 3))]}, r"has shape \(1, 3\), but its weights \(3,\)"),
        ({"gradients": [zeros(3, "f2")]}, "holds float16, but its weights float32"),
        ({"weights": [zeros(3, "i4")]}, "must hold float16, float32 or float64, not int32"),
        (
            {"weights": [zeros(), zeros(3, "f8")], "gradients": [zeros(), zeros(3, "f8")]},
            "float64 does not mix",
        ),
        (
            {"weights": [SHARED, SHARED], "gradients": [zeros(6), zeros(6)]},
            r"weights\[0\] and weights\[1\] share memory",
        ),
        (
            {"weights": [SHARED.view(0, (3,))], "gradients": [SHARED.view(2, (3,))]},
            r"weights\[0\] and gradients\[0\] share memory",
        ),
        ({"tensor_names": ["a", "b"]}, "1 weights but 2 tensor_names"),
        ({"rate_scale": 0.5}, "rate_scale must be an Array"),
        ({"rate_scale": zeros(1, "f8")}, "rate_scale must hold one float32 value"),
    ],
)
def test_tensors_that_do_not_match_are_refused(attributes, message):
    sgd = SGDUpdate(None)
    for name, value in ({"weights": [zeros()], "gradients": [zeros()]} | attributes).items():
        setattr(sgd, name, value)
    with pytest.raises(JariloError, match=message):
        sgd.initialize(open_device("numpy"))


def test_a_late_rate_scale_asks_for_initialize(start, draw):
    sgd = start(SGDUpdate(None), draw([3]))
    sgd.rate_scale = zeros(1)
    with pytest.raises(GraphError, match="rate_scale has changed since initialize"):
        sgd.run()


def test_a_refused_initialize_keeps_the_state(start, step, draw):
    lans = start(LANSUpdate(None, learning_rate=[0.1]), draw([3]))
    weights = step(lans, draw([3]))
    mean = lans.means[0].numpy()
    with pytest.raises(JariloValueError, match="learning_rate"):
        start(lans, draw([4, 4]))
    start(lans, weights)
    assert lans.step_count == 1
    assert_array_equal(lans.means[0], mean)
