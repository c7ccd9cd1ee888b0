"""natural and the dithering stages, against the formulas of their papers."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jarilo.compression import Codec


def through(codec, x, seed=1):
    return codec.decode(codec.encode(x, seed=seed))


def assert_rounds_between(decoded, x, below, above):
    """Each column of `decoded` holds many roundings of one value of `x`."""
    is_up = np.isclose(np.abs(decoded), above, rtol=1e-6, atol=0)
    assert (is_up | np.isclose(np.abs(decoded), below, rtol=1e-6, atol=0)).all()
    assert (np.sign(decoded) * np.sign(x) >= 0).all()
    chances = (np.abs(x) - below) / np.subtract(above, below)
    allowed = 4.5 * np.sqrt(chances * (1 - chances) / len(decoded))
    assert (np.abs(is_up.mean(axis=0) - chances) <= allowed).all()


def test_natural_rounds_to_a_neighbouring_power_of_two(device):
    x = np.float32([0, 1, -1.25, 3, -0.7, 1e-25, 1e-39, 3 * 2.0**125])
    below = np.array([0, 1, 1, 2, 0.5, 2.0**-84, 0, 2.0**126])
    decoded = through(Codec("natural", device), np.tile(x, (4000, 1)))
    assert_rounds_between(decoded, x, below, np.maximum(2 * below, 2.0**-126))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_natural_has_no_bias_above_the_largest_power_of_two(device, dtype):
    largest = np.finfo(dtype).max
    shares = Codec("natural", device)(np.full(9999, -0.6 * largest), seed=0) / -largest
    assert set(shares.round(6).tolist()) == {0.5, 1}
    assert shares.mean() == pytest.approx(0.6, abs=0.01)


def test_natural_sends_12_bits_of_a_float64():
    x = np.resize([2.0**-1022, -(2.0**1023), 0, 0.5], 32)
    message = Codec("natural").encode(x)
    assert len(message) == 40 + 4 * 12
    assert_array_equal(Codec("natural").decode(message), x)


@pytest.mark.parametrize(
    ("spec", "p", "grid"),
    [
        ("dither(1)", math.inf, [0, 1]),
        ("dither(11)", math.inf, np.arange(12) / 11),
        ("dither(1024, p=3)", 3, np.arange(1025) / 1024),
        ("qsgd(160)", 2, np.arange(161) / 160),
        ("natural_dither(4)", math.inf, [0, 1 / 8, 1 / 4, 1 / 2, 1]),
        ("natural_dither(14, p=1)", 1, [0, *2.0 ** np.arange(-13, 1)]),
    ],
)
def test_dithering_rounds_to_a_neighbour_on_its_grid(device, spec, p, grid):
    x = np.float32([0, 0.01, -0.3, 1.1, -2.5, 3])
    rows = np.tile(x, (2000, 1))
    levels = np.multiply(grid, np.linalg.norm(rows.ravel().astype(np.float64), p))
    cells = np.minimum(np.searchsorted(levels, np.abs(x), side="right"), len(levels) - 1)
    assert_rounds_between(through(Codec(spec, device), rows), x, levels[cells - 1], levels[cells])


def test_values_are_rebuilt_with_the_norm_that_was_sent(device):
    codec = Codec("dither(2, norm=natural)", device)
    seen = {tuple(through(codec, np.float32([3, 1.5]), seed)) for seed in range(20)}
    assert seen == {(2, 1), (4, 2)}


@pytest.mark.parametrize(
    ("spec", "omega"),
    [
        ("natural", 1 / 8),
        ("dither(20)", 1 / 16),
        ("dither(2, p=2)", 5),
        ("dither(50, p=1)", 1),
        ("dither(20, norm=natural)", 17 / 16 * 9 / 8 - 1),
        ("qsgd(20)", 1 / 4),
        ("qsgd(2)", 5),
        ("natural_dither(2)", 1 / 8 + 5),
        ("natural_dither(6, p=2)", 1 / 8 + (10 / 32) ** 2),
    ],
)
def test_omega(spec, omega):
    assert Codec(spec).omega(100) == pytest.approx(omega)


def test_a_biased_norm_makes_the_whole_biased():
    assert Codec("dither(4, norm=fp16)").is_biased


def test_equal_stages_have_one_spelling():
    assert Codec("dither(levels=4, p=inf, norm=identity)").spec == "dither(4)"
    assert Codec("dither(4, 2, natural)").spec == "dither(4, p=2.0, norm=natural)"
