"""What must hold for any chain of stages, and the faults that only a chain shows."""

import random
from dataclasses import dataclass

import numpy as np
import pytest

from jarilo.compression import Codec, Exchange, Stage, Values
from jarilo.compression.wire import message
from jarilo.devices import open_device
from jarilo.errors import JariloError, JariloValueError

LINKS = [
    *("identity", "flatten", "clip_norm(3)", "clip_value(-0.5, 1)", "adaptive_clip", "topk(0.3)"),
    *("randk(0.3)", "bernoulli(0.6)", "adaptive_random", "split_small(0.5)", "hadamard(block=16)"),
    *("split_small(0.3)[indices: difference]", "kashin", "powersgd(2)"),
]
ENDS = [
    *("identity", "fp16", "sign", "natural", "uniform(1)", "uniform(4, lo=-1, hi=2)", "eden(2)"),
    *("prng_uniform(3, per_channel=true)", "dither(3, p=1, norm=natural)", "natural_dither(3)"),
]
_draw = random.Random(0)
CHAINS = [f"{link} | {_draw.choice(LINKS)} | {_draw.choice(ENDS)}" for link in 2 * LINKS]
LARGEST = np.finfo(np.float32).max


def on_both_backends(spec):
    return Codec(spec), Codec(spec, open_device("ocl"))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("spec", CHAINS)
def test_each_backend_decodes_the_others_message(spec):
    codecs, x = on_both_backends(spec), normal(7, 9)
    for sender in codecs:
        sent = sender.encode(x, seed=3)
        ours, theirs = (codec.decode(sent) for codec in codecs)
        np.testing.assert_allclose(theirs, ours, atol=1e-5 * np.abs(ours).max())
        assert np.isfinite(sender(np.sign(x) * LARGEST, seed=3)).all()


@pytest.mark.parametrize("spec", CHAINS)
def test_a_forged_message_is_refused_or_decodes_to_its_shape(spec):
    codecs, x, rng = on_both_backends(spec), normal(7, 9), np.random.default_rng(0)
    sound, first = np.frombuffer(codecs[0].encode(x), "<u4"), message.header_words(x.shape)
    for word in 0, 5, 2**31, 0x7F800000, 2**32 - 1:
        words = sound.copy()
        words[rng.integers(first, words.size, 2)] = word
        words[message.CHECKSUM_WORD] = message.checksum(words)
        for codec in codecs:
            try:
                assert codec.decode(words.tobytes()).shape == x.shape
            except JariloError as error:
                assert "malformed" in str(error)


@pytest.mark.parametrize(
    "spec",
    [
        *("uniform(8)", "uniform(8, lo=0, hi=1)", "prng_uniform(2, per_channel=true)", "natural"),
        *("sign", "fp16", "qsgd(3)", "natural_dither(3)", "topk(1)", "topk(0.5) | sign"),
        *("hadamard", "hadamard | uniform(8)", "hadamard(block=inf) | topk(3) | natural"),
    ],
)
def test_one_value_that_is_not_finite_voids_the_message(kernel_device, spec):
    codec = Codec(spec, kernel_device)
    for place, value, scale in (0, np.nan, 1), (4500, -np.inf, 1), (-1, np.nan, 0), (9, np.inf, 0):
        x = scale * normal(3, 1667)
        x.flat[place] = value
        assert codec.encode(x) == Codec(spec).encode(x)
        assert np.isnan(codec(x)).all()
    assert np.isfinite(codec(normal(3, 1667))).all()


@pytest.mark.parametrize("spec", ["randk(0.5)", "bernoulli(0.9)", "randk(0.5) | uniform(8)"])
def test_a_factor_that_overflows_gives_the_largest_number(device, spec):
    assert Codec(spec, device)(np.full(8, -3.3e38, np.float32), seed=1).min() == -LARGEST


@dataclass(frozen=True)
class Logarithm(Stage):
    name = "test_logarithm"
    compressible_tensors_keys = ("logarithms",)

    def outputs(self, shape):
        return {"logarithms": Values(shape)}

    def encode(self, x, params):
        return {"logarithms": np.log(x)}

    def decode(self, encoded, params, num_summands=None, shape=None):
        return np.exp(encoded["logarithms"])


def test_a_quantizer_does_not_hide_the_nan_of_a_users_stage(device):
    codec = Codec("test_logarithm | uniform(8)", device)
    assert np.isnan(codec(np.float32([1, -1, 2]))).all()
    np.testing.assert_allclose(codec(np.float32([1, 2])), [1, 2], rtol=1e-6)


def test_a_fixed_range_with_a_level_at_zero_keeps_zeros(device):
    assert not Codec("uniform(4, stochastic=false, lo=-1, hi=2)", device)(normal(40) * 0).any()


@pytest.mark.parametrize(
    "spec",
    [
        *("topk(0.5) | clip_norm(0.01)", "hadamard | clip_value(-0.1, 0.1) | uniform(4)"),
        *("split_small(0.5) | uniform(1)", "bernoulli(0.5) | qsgd(7)", "kashin | topk(0.3)"),
        "clip_norm(99) | powersgd(2) | uniform(4)",
    ],
)
def test_the_residual_stays_bounded(spec):
    exchange, gradient = Exchange(spec, feedback="ef"), normal(8, 6)
    residual = sum(gradient - exchange.step([gradient]) for _ in range(100))
    assert np.linalg.norm(residual) < 10 * np.linalg.norm(gradient)


def test_backends_adapt_alike_to_a_tensor_that_is_not_sent(kernel_device):
    spec = "bernoulli(0.5) | adaptive_clip(1, 0.5)"
    exchanges = [Exchange(spec, feedback="none", device=where) for where in (None, kernel_device)]
    for step in range(8):
        ours, theirs = (exchange.step([normal(40, seed=step)]) for exchange in exchanges)
        np.testing.assert_allclose(theirs, ours, rtol=1e-5)


@pytest.mark.parametrize(
    ("spec", "scope", "cause"),
    [
        ("clip_norm(1) | powersgd(2)", "model", 'scope "model"'),
        ("uniform(4, per_channel=true)", "model", 'scope "model"'),
        ("hadamard | uniform(4, per_channel=true)", "tensor", "hadamard"),
        ("flatten | identity | powersgd(2)", "tensor", "flatten"),
    ],
)
def test_a_stage_for_matrices_is_refused_flat_gradients(spec, scope, cause):
    with pytest.raises(JariloValueError, match=f"{cause} gives it flat values"):
        Exchange(spec, scope=scope)
