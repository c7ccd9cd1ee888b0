"""What holds for all quantizers: bounds, bits, edge inputs, and agreement between backends."""

import math

import numpy as np
import pytest

from jarilo import Array, JariloError, open_device
from jarilo.compression import Codec
from jarilo.compression.params import Params
from jarilo.compression.spec import parse
from jarilo.compression.stage_parts.draws import uniforms_like
from jarilo.units import GradientCompressor
from tests.compression import wire_reader

HEADER = 40
# For each, the bits of a float32 value's code, and the floats beside the codes.
UNBIASED = {
    "uniform(3)": (3, 2),
    "prng_uniform(1)": (1, 2),
    "natural": (9, 0),
    "dither(4)": (4, 1),
    "dither(3, p=1)": (3, 1),
    "qsgd(16)": (6, 1),
    "natural_dither(4, p=2)": (4, 1),
}
BIASED = {"uniform(8, stochastic=false)": (8, 2), "sign": (1, 1), "fp16": (16, 1), "bf16": (16, 1)}
ALL = UNBIASED | BIASED
PER_CHANNEL = ["uniform(3, per_channel=true)", "prng_uniform(2, per_channel=true)"]


def through(codec, x, seed=1):
    return codec.decode(codec.encode(x, seed=seed))


def normal(shape, dtype=np.float32):
    return np.random.default_rng(5).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("spec", [*UNBIASED, *PER_CHANNEL, "dither(4, p=2, norm=natural)"])
def test_it_is_unbiased_within_omega(spec):
    x, codec, count = normal((8, 5), np.float64), Codec(spec), 300
    errors = np.array([through(codec, x, seed) - x for seed in range(count)])
    assert not codec.is_biased
    # A rare step up may not have been seen at all, so each spread has a floor.
    spreads = np.maximum(errors.std(axis=0), errors.std() / 2) / math.sqrt(count)
    assert np.abs(errors.mean(axis=0) / spreads).max() < 4.5
    assert 0 < np.square(errors).sum() / count <= codec.omega(x.size) * np.square(x).sum()


@pytest.mark.parametrize("spec", BIASED)
@pytest.mark.parametrize("x", [normal(300), normal(300) ** 9, np.eye(1, 300)[0]])
def test_it_contracts_within_alpha(spec, x):
    codec, wide = Codec(spec), x.astype(np.float64)
    assert codec.omega(x.size) is None
    error = np.square(through(codec, x) - wide).sum() / (wide @ wide)
    assert error <= (1 - codec.alpha(x.size)) * (1 + 1e-12)


@pytest.mark.parametrize("spec", ALL)
def test_codes_are_packed_densely(spec):
    bits, floats = ALL[spec]
    assert len(Codec(spec).encode(normal(1001))) == HEADER + 4 * (floats + -(-1001 * bits // 32))


@pytest.mark.parametrize("spec", [*ALL, *PER_CHANNEL])
def test_zeros_stay_zeros(device, spec):
    codec = Codec(spec, device)
    for shape in (), (0,), (3, 0), (1,), (50, 20):
        np.testing.assert_array_equal(through(codec, np.zeros(shape, "f")), np.zeros(shape, "f"))


@pytest.mark.parametrize("spec", ["uniform(3)", "prng_uniform(1)", "dither(4)", "sign", "fp16"])
@pytest.mark.parametrize("size", [1, 1000])
def test_a_constant_is_exact(spec, size):
    x = np.full(size, -3, np.float32)
    np.testing.assert_array_equal(through(Codec(spec), x), x)


@pytest.mark.parametrize("spec", [*ALL, *PER_CHANNEL])
@pytest.mark.parametrize(
    ("dtype", "exponents"), [("float32", (-134, -83, 83, 119)), ("float64", (-1050, -900, 1015))]
)
def test_the_scale_of_the_input_does_not_matter(device, spec, dtype, exponents):
    """The input has few digits, so that even a subnormal copy of it is exact."""
    codec, x = Codec(spec, device), (np.rint(normal((20, 5)) * 64) / 64).astype(dtype)
    expected = through(codec, x)
    for exponent in exponents[1:] if spec == "natural" else exponents:
        found = np.ldexp(through(codec, np.ldexp(x, exponent)), -exponent)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("spec", [*ALL, *PER_CHANNEL, "dither(4, p=2, norm=natural)"])
def test_the_largest_values_stay_finite_and_keep_their_signs(device, spec):
    x = np.finfo(np.float32).max * np.resize(np.float32([1, -1, 0.88, -0.88]), (64, 3))
    y = through(Codec(spec, device), x)
    assert np.isfinite(y).all()
    assert (np.sign(x) * y >= 0).mean() > 0.9
    assert np.abs(y.astype(np.float64)).mean() > 1e38


@pytest.mark.parametrize("spec", [*ALL, *PER_CHANNEL, "bitpack(4)"])
def test_nan_and_infinity_are_not_hidden(device, spec):
    for fault in np.nan, np.inf:
        assert np.isnan(through(Codec(spec, device), np.float32([1, fault, 2]))).all()


@pytest.mark.parametrize("spec", [*ALL, *PER_CHANNEL, "natural_dither(200)"])
def test_any_backend_decodes_any_others_message(kernel_device, spec):
    x, codecs = normal((131, 33)) ** 3, (Codec(spec), Codec(spec, kernel_device))
    expected = through(codecs[0], x)
    for sender, receiver in codecs, codecs[::-1]:
        found = receiver.decode(sender.encode(x, seed=1))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("spec", ["natural", "dither(4)", "natural_dither(4)", "fp16", "bf16"])
def test_codes_that_no_encoder_makes_decode_alike_and_finite(kernel_device, spec):
    message = Codec(spec).encode(normal(2048))
    start = HEADER + 4 * ALL.get(spec, (0, 1))[1]
    noise = np.random.default_rng(0).bytes(len(message) - start)
    message = wire_reader.resealed(message[:start] + noise)
    expected = Codec(spec).decode(message)
    assert np.isfinite(expected).all()
    if spec != "bf16":  # Its top exponent overflows before the scale applies, or after.
        np.testing.assert_allclose(Codec(spec, kernel_device).decode(message), expected, rtol=1e-6)
    assert np.isfinite(Codec(spec, kernel_device).decode(message)).all()


@pytest.mark.parametrize(
    ("last", "low", "high"),
    [("uniform(1)", 75, 100), ("dither(4, norm=fp16)", 75, 100), ("sign", 87.5, 87.5)],
)
def test_it_measures_only_what_a_sparse_stage_leaves(device, last, low, high):
    x = np.resize(np.float32([0, 0, 75, 0, 100]), 5000)
    y = through(Codec(f"split_small(0.5) | {last}", device), x)
    np.testing.assert_allclose(y, np.resize([0, 0, low, 0, high], 5000), rtol=1e-6)


def test_the_draws_are_those_that_the_manual_describes():
    seed, size = 2**40 + 9, 1500
    compressor = GradientCompressor(
        None, codec="uniform(1, lo=0, hi=1)", feedback="none", seed=seed
    )
    x = np.random.default_rng(0).random((2, size), np.float32)
    compressor.gradients = [Array(row) for row in x]
    compressor.initialize(open_device("numpy"))
    compressor.run()
    for segment, gradient in enumerate(compressor.gradients):
        words = [w for block in range(64) for w in wire_reader.philox(seed, block, segment, 0, 3)]
        for index, rounded in enumerate(gradient.numpy()):
            own, row, column = words[index // 1024 * 128 :], index % 1024 // 32, index % 32
            draw = (own[row] ^ own[32 + column] ^ own[64 + row + column]) >> 8
            assert rounded == (draw / 2**24 < x[segment, index])


def test_sums_of_draws_are_spread_like_those_of_independent_ones():
    """Without the diagonals' words, the fourth moment of these scores would be 9."""
    tiles = uniforms_like(np.empty((4000, 1024)), Params(seed=3).own)
    for share in 0.5, 0.1:
        scores = ((tiles < share).sum(axis=1) - 1024 * share) / math.sqrt(
            1024 * share * (1 - share)
        )
        assert scores.mean() == pytest.approx(0, abs=0.06)
        assert scores.var() == pytest.approx(1, abs=0.08)
        assert np.mean(scores**4) == pytest.approx(3, abs=0.6)


@pytest.mark.parametrize("spec", [*ALL, *PER_CHANNEL])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3, 4)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_stage_alone_keeps_the_shape_and_computes_in_float32_at_least(spec, shape, dtype):
    stage = parse(spec).stage
    encode_params, decode_params = stage.get_params()
    encoded = stage.encode(np.asarray(normal(shape, dtype)), encode_params)
    y = stage.decode(
        encoded, decode_params, shape=shape if stage.decode_needs_input_shape else None
    )
    assert (y.shape, y.dtype) == (shape, np.promote_types(dtype, np.float32))
    assert np.isfinite(y).all()


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("uniform(0)", "from 1 to 16"),
        ("prng_uniform(17)", "from 1 to 16"),
        ("uniform(2.5)", "whole number"),
        ("uniform(4, lo=0)", "both lo and hi"),
        ("uniform(4, lo=1, hi=1)", "above 1"),
        ("uniform(4, lo=0, hi=1, per_channel=true)", "no lo and hi"),
        ("uniform(4, lo=0, hi=1e300)", "float32 cannot hold"),
        ("uniform(4, 1)", "True or False"),
        ("qsgd(0)", "levels must be from 1"),
        ("dither(4, p=0.5)", "at least 1"),
        ("dither(4, norm=2)", "must be a stage"),
        ("bitpack(4, 30)", "one of 28, 32"),
        ("sign | fp16", "one quantizer, so drop it or fp16"),
    ],
)
def test_bad_arguments_are_refused(spec, cause):
    with pytest.raises(JariloError, match=cause):
        Codec(spec).encode(normal(3))
