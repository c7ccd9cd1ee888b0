"""What hadamard, kashin, eden and powersgd must all do with awkward input, on every backend."""

import numpy as np
import pytest

from jarilo.compression import Codec

SPECS = ["hadamard", "hadamard(inf)", "kashin", "kashin(2, last_iter_clip=true)"]
SPECS += ["eden(1)", "eden(8)", "powersgd(2)"]
SHAPE = (71, 61)

pytestmark = pytest.mark.parametrize("spec", SPECS)


def round_trip(codec, x):
    return codec.decode(codec.encode(np.asarray(x, np.float32), seed=1)).astype(np.float64)


def test_any_backend_decodes_any_others_message(spec, kernel_device):
    x = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    host, device = Codec(spec), Codec(spec, kernel_device)
    for message in (host.encode(x, 5), device.encode(x, 5)):
        np.testing.assert_allclose(device.decode(message), host.decode(message), rtol=0, atol=5e-6)


def test_the_relative_error_is_the_same_at_any_scale(spec, device):
    codec, normal = Codec(spec, device), np.random.default_rng(0).standard_normal(SHAPE)
    error = np.linalg.norm(round_trip(codec, normal) - normal) / np.linalg.norm(normal)
    # At 1e-39 float32 has only six digits left, and sums over a row lose two of them.
    for scale, slack in (1e-39, 1e-3), (1e-25, 1e-5), (1e25, 1e-5), (5e37, 1e-5):
        scaled = np.linalg.norm(round_trip(codec, normal * scale) / scale - normal)
        assert scaled / np.linalg.norm(normal) == pytest.approx(error, abs=slack), scale


def test_extremes_stay_finite_and_zeros_exact(spec, device):
    codec, largest = Codec(spec, device), np.finfo(np.float32).max
    assert not round_trip(codec, np.zeros(SHAPE)).any()
    signs = np.random.default_rng(0).choice([-1, 1], SHAPE)
    for x in (np.full(SHAPE, 3), np.full(SHAPE, 1e-45), np.full(SHAPE, largest), signs * largest):
        assert np.isfinite(round_trip(codec, x)).all()
    spike = np.zeros(SHAPE)
    spike[-1, -1] = 3e38
    assert round_trip(codec, spike)[-1, -1] == pytest.approx(3e38, rel=0.05)


def test_one_value_comes_back_and_an_infinity_shows(spec, device):
    codec = Codec(spec, device)
    assert round_trip(codec, [-2.5]) == pytest.approx(-2.5, rel=0.3 if "clip" in spec else 1e-5)
    assert np.isnan(round_trip(codec, np.where(np.eye(*SHAPE), np.inf, 1))).all()
