"""MARINA's compressors: their names, bounds and counters, and each defect of the published code."""

import math

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.compression import Codec
from jarilo.compression.marina import Compressor, CompressorType

D, HEADER = 1024, 40
X = np.random.default_rng(0).standard_normal(D)

# By id: the arguments, the name, omega or else alpha, and the bits for B-bit floats
TYPES = {
    1: ({}, "Identical", 0, lambda b: D * b),
    2: ({"p": 1}, "Lazy (p=1.0)", 0, lambda b: D * b + 64),
    3: ({"k": 2}, "Rand-K (k=2)", D / 2 - 1, lambda b: 2 * b),
    4: ({}, "Natural compression, FP64", 1 / 8, lambda b: 12 * D),
    5: ({}, "Natural compression, FP32", 1 / 8, lambda b: 9 * D),
    6: ({"levels": 4}, "Standard dithering (levels=4), FP64", 8, lambda b: 64 + 4 * D),
    7: ({"levels": 32}, "Standard dithering (levels=32), FP32", 1 / 4, lambda b: 32 + 7 * D),
    8: ({"levels": 7}, "Natural dithering (levels=7), FP32", 3 / 8, lambda b: 32 + 4 * D),
    9: ({"levels": 4}, "Natural dithering (levels=4), FP64", 33 / 8, lambda b: 64 + 4 * D),
    10: ({"k": 2}, "Top-K (k=2)", 2 / D, lambda b: 2 * b + 32),
    11: ({}, "Adaptive random", 1 / D, lambda b: b + 32),
}
each_type = pytest.mark.parametrize("kind", CompressorType, ids=lambda kind: kind.name)


def make(kind):
    return Compressor(kind, **TYPES[kind][0])


def payload_bits(codec, x):
    return 8 * sum(cost.bytes for cost in codec.profile(x, repeats=1)[:-1])


@each_type
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_names_bounds_and_bits(kind, dtype):
    codec, (_, name, bound, bits) = make(kind), TYPES[kind]
    decoded = codec(X.astype(dtype))
    assert codec.name == name
    assert decoded.dtype == (f"float{name[-2:]}" if "FP" in name else dtype)
    assert codec.is_biased == (kind >= 10) != codec.is_unbiased
    assert (codec.w, codec.alpha(D)) == ((None, bound) if kind >= 10 else (bound, None))
    sent = codec.last_need_to_send_advance * 8 * decoded.itemsize - 8 * HEADER
    assert 0 <= sent - bits(8 * decoded.itemsize) <= 32  # float64 values may need a word before


def test_qsgd():
    codec = Codec("qsgd(16)")
    np.testing.assert_array_equal(codec(X, seed=1), Compressor(6, levels=16, p=2)(X, seed=1))
    assert (codec.name, codec.w) == ("QSGD (levels=16)", min(D / 16**2, math.sqrt(D) / 16))


def test_the_counters_count_real_messages():
    def counters():
        last = codec.last_input_advance, codec.last_need_to_send_advance
        return *last, codec.total_input_components, codec.really_need_to_send_components

    codec = Codec("split_small(1)")
    assert counters() == (0, 0, 0, 0)
    first, second = codec.encode(X), codec.encode(X[:9].astype(np.float32))
    codec.decode(first)
    codec.profile(X, repeats=1)
    assert counters() == (9, len(second) / 4, D + 9, len(first) / 8 + len(second) / 4)
    codec.resetStats()
    assert counters() == (0, 0, 0, 0)
    codec(X)
    assert counters() == (D, len(first) / 8) * 2


def test_w_needs_a_size_only_where_it_depends_on_one():
    assert (Compressor().w, Codec("natural").w, Codec("topk(3)").w) == (0, 1 / 8, None)
    with pytest.raises(JariloError, match=r"omega\(size\)"):
        _ = Codec("randk(3)").w


def test_calls_draw_afresh_unless_seeded():
    one, other = Codec("randk(0.5)"), Codec("randk(0.5)")
    assert (one(X) != one(X)).any() and (one(X) != other(X)).any()
    np.testing.assert_array_equal(one(X, seed=5), other.decode(other.encode(X, seed=5)))


@pytest.mark.parametrize(
    ("kind", "arguments", "cause"),
    [(12, {}, "from 1 to 11"), (3, {"K": 2}, "takes k"), (1, {"k": 2}, "no arguments")],
)
def test_wrong_arguments_are_refused(kind, arguments, cause):
    with pytest.raises(JariloError, match=cause):
        Compressor(kind, **arguments)


# The defects


def test_top_k_ranks_by_magnitude():
    assert Compressor(10, k=2)([-10, 1, 2, -7, 0.5]).tolist() == [-10, 0, 0, -7, 0]


@pytest.mark.parametrize("levels", [1, 10, 11, 16, 1024])
def test_the_standard_grid_has_any_number_of_levels(levels):
    grid = np.arange(levels + 1) / levels
    np.testing.assert_allclose(Compressor(6, levels=levels)(grid, seed=0), grid, rtol=1e-15)


def test_the_compressed_norm_rebuilds_the_vector():
    codec = Compressor(6, levels=2, norm=Compressor(4))
    assert {tuple(codec([3, 1.5], seed)) for seed in range(20)} == {(2, 1), (4, 2)}
    assert codec.w == pytest.approx((1 + 1 / 8) * (1 + 1 / 8) - 1)
    assert [cost[:3] for cost in codec.profile([3, 1.5])][1] == ("natural", 1, 4)


@pytest.mark.parametrize("spec", ["dither(2, p=2)", "topk(10)", "adaptive_random"])
def test_no_bound_is_left_at_zero(spec):
    codec, x = Codec(spec), X[:100]
    error = np.mean([np.square(codec(x, seed) - x).sum() for seed in range(50)]) / (x @ x)
    assert 0.3 < error <= (codec.w or 1 - codec.alpha(100))


@pytest.mark.parametrize(("levels", "bits"), [(1, 2), (3, 3), (4, 4)])
def test_the_zero_level_and_every_position_are_paid_for(levels, bits):
    assert payload_bits(Compressor(7, levels=levels), np.eye(1, D)) == 32 + bits * D


def test_indices_are_paid_for():
    assert payload_bits(Codec("topk(64)"), X) >= 64 * 64 + math.log2(math.comb(D, 64))


def test_natural_dithering_pays_for_its_norm():
    assert payload_bits(Compressor(8, levels=4), X[:8]) == 64


@each_type
def test_zeros_and_any_shape(kind):
    codec = make(kind)
    assert not codec(np.zeros(5)).any()
    for shape in (2, 3), (4, 1):
        x = X[: math.prod(shape)]
        np.testing.assert_array_equal(codec(x.reshape(shape), 1), codec(x, 1).reshape(shape))
        assert codec.last_input_advance == x.size


def test_k_is_checked_and_the_size_is_the_inputs():
    with pytest.raises(ValueError, match="at least 1"):
        Compressor(10, k=0)
    codec = Compressor(3, k=8)
    assert (codec([1, 2, 3, 4]).tolist(), codec.w) == ([1, 2, 3, 4], 0)
    assert (codec(np.ones(16)).sum(), codec.w) == (16, 1)


def test_integers_are_not_truncated():
    assert Compressor(3, k=2)([7] * 5).max() == 17.5


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_the_norm_stays_in_range(scale):
    x = np.float32([3, 4]) * np.float32(scale)
    np.testing.assert_allclose(Codec("qsgd(5)")(x, seed=0), x, rtol=1e-6)


def test_natural_compression_at_the_ends_of_the_range():
    largest = float(np.finfo(np.float32).max)
    assert set(Compressor(5)([3e38] * 100, seed=0).tolist()) == {2.0**127, largest}
    assert set(Compressor(5)([1e-42] * 200_000, seed=0).tolist()) == {0, 2.0**-126}


@each_type
@pytest.mark.parametrize("fault", [np.nan, -np.inf])
def test_all_types_turn_what_is_not_finite_into_nan(kind, fault):
    assert np.isnan(make(kind)([1, 2, 3, 4, fault])).all()
