"""fp16, bf16 and sign."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from jarilo.compression import Codec
from jarilo.compression.exchange import Exchange


def through(codec, x):
    return codec.decode(codec.encode(x))


@pytest.mark.parametrize(
    ("spec", "short", "top"), [("fp16", torch.float16, 15), ("bf16", torch.bfloat16, 127)]
)
def test_the_codes_are_those_of_pytorch(device, spec, short, top):
    """With its peak just below the top binade, a tensor needs no scale."""
    random = np.random.default_rng(0)
    digits = random.integers(-(2**12) + 1, 2**12, 6000) / 2**12  # Many are ties.
    x = np.ldexp(digits, random.integers(-top - 12, top + 1, 6000)).astype(np.float32)
    x[0] = np.nextafter(np.float32(2.0**top), 0)
    rounded, codec = torch.from_numpy(x).to(short), Codec(spec, device)
    message = codec.encode(x)
    codes = np.frombuffer(message[-2 * x.size :], np.int16)
    assert_array_equal(codes[x != 0], rounded.view(torch.int16).numpy()[x != 0])
    assert_array_equal(codec.decode(message), rounded.float().numpy())


def test_float64_is_rounded_only_once(device):
    x = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-11])
    assert_array_equal(through(Codec("fp16", device), x), [1 + 2.0**-10, 1])


@pytest.mark.parametrize("value", [40000, 1e5, 1e-8, 3e38, 1e-44])
def test_fp16_neither_overflows_nor_underflows(device, value):
    x = np.float32([value, -value / 7])
    assert_allclose(through(Codec("fp16", device), x), x, rtol=2**-11)


@pytest.mark.parametrize("value", [40000, 1e5, 1e-8])
def test_the_mean_of_two_workers_survives_fp16(value):
    mean = Exchange("fp16", feedback="none", workers=2).step([np.full(3, value, np.float32)] * 2)
    assert_allclose(mean, value, rtol=2**-11)


def test_sign_is_scaled_by_the_mean_magnitude(device):
    assert_allclose(through(Codec("sign", device), np.float32([-9, 1, 0, 2])), [-3, 3, 3, 3], 2e-7)
