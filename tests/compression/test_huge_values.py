"""Values near the largest float arrive as well as any others, alone and in sums."""

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.cluster import run_in_threads
from jarilo.compression import Codec, Exchange
from jarilo.compression.tensor_encoding import as_encoder
from jarilo.compression.wire.message import is_shrunk
from jarilo.devices import open_device
from tests.compression.ranks.threads import assert_identical, compressor, step

LARGEST = np.finfo(np.float32).max
ROTATIONS = ["hadamard", "hadamard(16)", "hadamard(inf)", "kashin", "kashin | hadamard"]
LOSSY = [
    *("hadamard | uniform(8)", "kashin | natural", "hadamard | adaptive_clip | qsgd(99)"),
    *("hadamard | topk(0.9) | hadamard", "topk(0.5) | kashin(last_iter_clip=true) | fp16"),
    *("eden(8)", "powersgd(2)", "powersgd(2) | uniform(12)", "sign", "bf16", "natural"),
    *("uniform(8)", "prng_uniform(8)", "dither(9)", "natural_dither(9)", "adaptive_clip"),
]


def shares(shape=(71, 131), seed=0):
    """Of the largest float. A rotation gathers several times the peak in some values."""
    random = np.random.default_rng(seed)
    return random.choice([-1, 1], shape) * random.uniform(0.5, 1, shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spec", ROTATIONS)
def test_a_rotation_loses_nothing(kernel_device, spec, dtype):
    codecs, limits = (Codec(spec), Codec(spec, kernel_device)), np.finfo(dtype)
    one_page = shares() * np.where(np.arange(71) < 9, 1, 1e-30)[:, None]
    for x in shares(), np.ones(100), one_page:
        for sender in codecs:
            message = sender.encode(x.astype(dtype) * limits.max, seed=2)
            for receiver in codecs:
                decoded = receiver.decode(message) / limits.max
                np.testing.assert_allclose(decoded, x, rtol=0, atol=20 * limits.eps)


@pytest.mark.parametrize("spec", LOSSY)
def test_the_error_is_no_larger_than_at_any_other_scale(device, spec):
    codec, x = Codec(spec, device), shares().astype(np.float32)
    usual, found = (np.linalg.norm(codec(x * unit, seed=1) / unit - x) for unit in (1, LARGEST))
    assert found <= 1.02 * usual + 1e-4


def test_only_a_message_with_huge_values_is_shrunk(device):
    codec, x = Codec("hadamard", device), shares(9).astype(np.float32)
    messages = [codec.encode(x * scale) for scale in (1e30, LARGEST, 1e30)]
    assert [is_shrunk(np.frombuffer(each, "<u4")) for each in messages] == [False, True, False]


def test_a_fixed_limit_after_a_rotation_holds(device):
    decoded = Codec("hadamard | clip_norm(2)", device)(np.full(64, LARGEST), seed=0)
    assert np.linalg.norm(decoded) == pytest.approx(2)


@pytest.mark.parametrize("feedback", ["none", "ef"])
def test_an_exchange_keeps_them(device, feedback):
    x = shares().astype(np.float32)
    mean = Exchange("hadamard", feedback=feedback, device=device).step([0.9 * LARGEST * x, x])
    np.testing.assert_allclose(mean / LARGEST, 0.45 * x, atol=1e-6)


@pytest.mark.parametrize("backend", ["numpy", "ocl"])
@pytest.mark.parametrize(
    ("spec", "collective"),
    [("kashin", "allreduce"), ("hadamard | fp16", "allgather"), ("hadamard | fp16", "sharded")],
)
def test_ranks_sum_shrunk_messages_with_others(spec, collective, backend):
    x = shares((2, 500)) * [[0.99], [2.0**-21]] * LARGEST
    x[0, ::2] = 0

    def work(group):
        device = open_device(backend if group.rank else "numpy")
        settings = {"collective": collective, "feedback": "none", "dtype": np.float32}
        unit = compressor(group, spec, backend=device, shapes=[(500,)], **settings)
        return [step(unit, x[group.rank] * scale) / scale for scale in (1, 2.0**-60, 1)]

    results = run_in_threads(2, work)
    assert_identical(results)
    tolerance = 2e-3 if "fp16" in spec else 3e-7  # Without fp16, the smaller term must show.
    np.testing.assert_allclose(results[0], [x.sum(0)] * 3, rtol=0, atol=tolerance * LARGEST)


@pytest.mark.parametrize(
    "spec", ["hadamard", "hadamard(64)", "kashin(pad_extra_level_threshold=1)"]
)
def test_an_encoder_refuses_what_its_outputs_cannot_hold(spec):
    encoder, x = as_encoder(spec), (shares(250) * LARGEST).astype(np.float32)
    with pytest.raises(JariloError, match="too large for float32: scale the tensor down"):
        encoder.encode(x, encoder.get_params(encoder.initial_state())[0])
