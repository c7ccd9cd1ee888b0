"""Poolings and Depooling, where PyTorch has no twin: against naive loops and known chances."""

import numpy as np
import pytest

from jarilo import Array, JariloError, Workflow
from jarilo.units import (
    AvgPooling,
    Depooling,
    GlobalAvgPooling,
    MaxAbsPooling,
    MaxPooling,
    Minibatch,
    StochasticPooling,
)
from tests.units.layers.rig import NUMPY, close, forward, gradient_of, normal, ran


def windows(shape, kx, ky, sliding, padding):
    """Each whole window of the padded image, with the slices of its part inside."""
    left, top, right, bottom = padding
    for i, y in enumerate(range(-top, shape[1] + bottom - ky + 1, sliding[1])):
        for j, x in enumerate(range(-left, shape[2] + right - kx + 1, sliding[0])):
            yield i, j, slice(max(y, 0), y + ky), slice(max(x, 0), x + kx)


@pytest.mark.parametrize(("kind", "fold"), [(MaxPooling, np.max), (AvgPooling, np.mean)])
def test_uneven_and_wide_padding(kind, fold):
    settings = {"kx": 4, "ky": 3, "sliding": (3, 2), "padding": (3, 0, 1, 2)}
    layer = forward(kind, (2, 7, 9, 3), **settings, ceil_mode=False)
    expected = np.empty((2, 4, 4, 3))
    for i, j, rows, columns in windows(layer.input.shape, **settings):
        expected[:, i, j] = fold(layer.input.numpy()[:, rows, columns], axis=(1, 2))
    close(layer.output, expected)


@pytest.mark.parametrize(("ceil_mode", "size"), [(False, 56), (True, 57)])
def test_the_pooling_of_a_resnet(ceil_mode, size):
    settings = {"kx": 3, "ky": 3, "sliding": 2, "padding": 1, "ceil_mode": ceil_mode}
    assert forward(MaxPooling, (1, 112, 112, 1), **settings).output.shape == (1, size, size, 1)


@pytest.mark.parametrize("kind", [MaxPooling, MaxAbsPooling, StochasticPooling])
@pytest.mark.parametrize("value", [-np.inf, -1.0, 0.0, np.inf, np.nan])
def test_the_padding_never_wins(kind, value):
    layer = forward(kind, Array(np.full((50, 1, 1, 1), value)), kx=3, ky=3, padding=1)
    assert layer.input_offset.numpy().ravel().tolist() == list(range(50))


def drawn(window, samples=20_000, device=NUMPY, **settings):
    layer = StochasticPooling(Workflow(), kx=2, ky=2, **settings)
    layer.input = Array(np.tile(np.reshape(window, (1, 2, 2, 1)) * 1.0, (samples, 1, 1, 1)))
    winners = ran(layer, device).input_offset.numpy().ravel() % 4
    assert np.array_equal(layer.output.numpy().ravel(), np.take(window, winners), equal_nan=True)
    return np.bincount(winners, minlength=4) / samples


@pytest.mark.parametrize(
    ("window", "by_magnitude", "chances"),
    [
        ([1, -5, 3, 0], False, [0.25, 0, 0.75, 0]),
        ([1, -5, 4, 0], True, [0.1, 0.5, 0.4, 0]),
        ([-1, -5, -3, 0], False, [0.25] * 4),
        ([0, 0, 0, 0], True, [0.25] * 4),
    ],
)
def test_draws_go_by_the_chances(window, by_magnitude, chances):
    shares = drawn(window, by_magnitude=by_magnitude)
    assert shares == pytest.approx(chances, abs=0.015)
    assert np.array_equal(shares == 0, np.equal(chances, 0))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_draw_lets_what_is_not_finite_through(value, device):
    assert drawn([1, value, 3, 2], 9, device).tolist() == [0, 1, 0, 0]


def winners(images, place=(0, 0), **minibatch):
    layer = StochasticPooling(Workflow(), kx=2, ky=2, by_magnitude=True)
    layer.input, layer.minibatch = Array(images), Minibatch(**minibatch)
    layer.minibatch.position.assign(place)
    return ran(layer).input_offset.numpy() % images[0].size


def test_draws_follow_the_step_the_seed_and_the_place_in_the_global_batch():
    images = normal(4, 8, 8, 3).numpy()
    first = winners(images)
    assert np.array_equal(winners(images[3:], (0, 3)), first[3:])
    for other in (winners(images, (1, 0)), winners(images, (0, 1)), winners(images, seed=1)):
        assert (other != first).mean() > 0.4


def test_outside_of_training_a_draw_depends_on_the_sample_alone():
    images = normal(4, 8, 8, 3).numpy()
    alone = winners(images[2:3], (9, 5), training=False, seed=8)
    assert np.array_equal(alone, winners(images, training=False)[2:3])


@pytest.mark.parametrize("kind", [MaxAbsPooling, StochasticPooling])
def test_errors_and_depooled_values_are_added_at_the_winners(kind):
    pooling = forward(kind, (2, 6, 7, 3), kx=3, ky=3, sliding=(2, 1), padding=1)
    unit = ran(gradient_of(pooling))
    depooling = Depooling(pooling.workflow).tie(pooling)
    depooling.input = unit.err_output
    places = pooling.input_offset.numpy().ravel()
    assert len(set(places)) < len(places)

    expected = np.zeros(pooling.input.size)
    for place, value in zip(places, unit.err_output.numpy().ravel(), strict=True):
        expected[place] += value
    close(unit.err_input, expected.reshape(pooling.input.shape))
    close(ran(depooling).output, expected.reshape(pooling.input.shape))
    back = ran(gradient_of(depooling))
    close(back.err_input.numpy().ravel(), [back.err_output.numpy().flat[x] for x in places])


@pytest.mark.parametrize(
    ("kind", "shape", "settings", "message"),
    [
        (MaxPooling, (1, 4, 4, 1), {"kx": 2, "ky": 3, "padding": 2}, "would fill a window"),
        (AvgPooling, (1, 2, 2, 1), {"kx": 3, "ky": 3, "ceil_mode": False}, "does not fit"),
        (MaxPooling, (1, 4, 4, 1), {"kx": 2, "ky": 2, "ceil_mode": "no"}, "ceil_mode must be"),
        (GlobalAvgPooling, (2, 3), {}, "or images"),
    ],
)
def test_mistakes(kind, shape, settings, message):
    with pytest.raises(JariloError, match=message):
        forward(kind, shape, **settings)


def test_depooling_needs_winners_and_their_shape():
    with pytest.raises(JariloError, match="undoes a max or a stochastic pooling"):
        Depooling(None).tie(forward(AvgPooling, (1, 4, 4, 1), kx=2, ky=2))
    depooling = Depooling(None).tie(forward(MaxPooling, (1, 4, 4, 1), kx=2, ky=2))
    depooling.input = normal(1, 2, 2, 3)
    with pytest.raises(JariloError, match=r"pooling's output, \(1, 2, 2, 1\), not \(1, 2, 2, 3\)"):
        ran(depooling)
