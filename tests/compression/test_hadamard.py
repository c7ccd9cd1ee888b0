"""Hadamard and Kashin, against TF-MOT's stored runs and against the matrix itself."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.compression import Codec
from jarilo.compression.params import Params
from jarilo.compression.stage_parts.walsh import walsh_hadamard
from jarilo.compression.stages import hadamard, kashin
from jarilo.compression.stages.hadamard import Hadamard
from jarilo.compression.stages.kashin import Kashin

RUNS = np.load(Path(__file__).with_name("encoding.npz"))
KASHIN_SETTINGS = ("num_iters", "eta", "delta", "last_iter_clip")


def records(name, field, *wanted):
    return [record for record in map(json.loads, RUNS[name]) if record[field] in wanted]


def stage_of(record):
    if "num_iters" in record:
        return Kashin(*(record[name] for name in KASHIN_SETTINGS)), kashin.KEY
    return Hadamard(math.inf), hadamard.KEY


def sylvester(length):
    matrix = np.ones((1, 1))
    while len(matrix) < length:
        matrix = np.kron([[1, 1], [1, -1]], matrix)
    return matrix / math.sqrt(length)


def payload(message, count):
    return np.frombuffer(message[-4 * count :], np.float32)


@pytest.mark.parametrize("case", records("cases", "kind", "fwht"), ids=lambda case: case["name"])
def test_the_transform_is_tf_mots(case):
    x, y = (RUNS[f"{case['name']}.{field}"] for field in "xy")
    np.testing.assert_allclose(walsh_hadamard(x), y, rtol=0, atol=5e-7)


@pytest.mark.parametrize(
    "case", records("cases", "kind", "hadamard", "kashin"), ids=lambda case: case["name"]
)
def test_the_stages_are_tf_mots_given_its_signs(case):
    stage, key = stage_of(case)
    x, signs, y, decoded = (RUNS[f"{case['name']}.{f}"] for f in ("x", "signs", key, "decoded"))
    params = Params(signs=signs)
    encoded = stage.encode(x, params)
    assert (encoded[key].shape, encoded[key].dtype) == (y.shape, y.dtype)
    np.testing.assert_allclose(encoded[key], y, rtol=0, atol=1e-6)
    np.testing.assert_allclose(stage.decode({key: y}, params, shape=x.shape), decoded, 0, 1e-6)


@pytest.mark.parametrize("stats", records("stats", "encoder", "hadamard_stage", "kashin_stage"))
def test_peaks_and_errors_are_distributed_as_tf_mots(stats):
    (stage, key), x, runs = stage_of(stats), RUNS[f"input.{stats['input']}"], 40
    peaks, errors = [], []
    for seed in range(runs):
        encoded = stage.encode(x, Params(seed=seed))
        decoded = stage.decode(encoded, Params(seed=seed), shape=x.shape)
        peaks.append(np.abs(encoded[key]).max())
        errors.append(np.linalg.norm(decoded - x) / np.linalg.norm(x))
    spread = 5 * math.sqrt(1 / stats["trials"] + 1 / runs)
    assert encoded[key].size == stats["encoded_size"]
    assert np.mean(peaks) == pytest.approx(stats["max_abs"], abs=spread * stats["max_abs_std"])
    allowed = max(spread * stats["rel_error_std"], 1e-6)
    assert np.mean(errors) == pytest.approx(stats["rel_error"], abs=allowed)


def test_blocks_and_the_overlapping_tail_are_as_the_manual_says():
    params, x = Params(seed=5), np.random.default_rng(0).standard_normal(21)
    words = params.shared.words(129).tolist()
    signs = np.array([-1 if words[i // 32] >> i % 32 & 1 else 1 for i in range(4104)])
    y = x.copy()
    y[:16] = ((x[:16] * signs[:16]).reshape(2, 8) @ sylvester(8)).ravel()
    y[13:] = (y[13:] * signs[4096:]) @ sylvester(8)
    np.testing.assert_allclose(Hadamard(8).encode(x, params)[hadamard.KEY], [y], atol=1e-14)


@pytest.mark.parametrize("place", [0, 4095, 8191, 8192, 8194])
def test_an_outlier_is_spread_wherever_it_is_and_nothing_is_padded(place):
    x = np.eye(1, 8195, place)[0]
    y = Hadamard().encode(x, Params(seed=place))[hadamard.KEY]
    assert y.shape == (1, 8195)
    assert np.abs(y).max() < 5 / 64
    assert np.linalg.norm(y) == pytest.approx(1)


@pytest.mark.parametrize("block", [1, 2, 16, 512, 4096, 8192, 32768, "inf"])
@pytest.mark.parametrize("size", [3, 5003, 70_001])
def test_kernels_rotate_as_numpy_does(kernel_device, block, size):
    x = np.random.default_rng(size).standard_normal(size, np.float32)
    host, device = Codec(f"hadamard({block})"), Codec(f"hadamard({block})", kernel_device)
    expected, actual = host.encode(x, seed=9), device.encode(x, seed=9)
    np.testing.assert_allclose(payload(actual, size), payload(expected, size), rtol=0, atol=5e-6)
    np.testing.assert_allclose(device.decode(expected), x, rtol=0, atol=5e-6)


@pytest.mark.parametrize("stage", [Hadamard(16), Kashin()], ids=str)
def test_encodings_may_be_summed(stage):
    xs, params = np.random.default_rng(0).standard_normal((3, 2, 37)), Params(seed=1)
    (key,) = stage.compressible_tensors_keys
    total = sum(stage.encode(x, Params(params, sender=i))[key] for i, x in enumerate(xs))
    np.testing.assert_allclose(stage.decode({key: total}, params, 3, (2, 37)), xs.sum(0), 0, 1e-13)


@pytest.mark.parametrize("stage", [Hadamard(), Kashin(), Kashin(last_iter_clip=True)], ids=str)
@pytest.mark.parametrize("shape", [(0,), (0, 5), (3, 0)])
def test_an_empty_tensor_comes_back(stage, shape):
    encoded = stage.encode(np.zeros(shape, np.float32), Params(seed=0))
    assert [y.shape for y in encoded.values()] == [y.shape for y in stage.outputs(shape).values()]
    assert stage.decode(encoded, Params(seed=0), shape=shape).shape == shape


@pytest.mark.parametrize("num_iters", [1, 2, 5])
def test_kashins_bound_covers_the_energy_that_it_adds(num_iters):
    random, worst = np.random.default_rng(0), 0.0
    for delta in (0.5, 1, 4, 30):
        rows = random.standard_normal((500, 6)) ** 3
        y = Kashin(num_iters, delta=delta).encode(rows, Params(seed=1))[kashin.KEY]
        worst = max(worst, (np.square(y).sum(1) / np.square(rows).sum(1)).max())
    bound = Codec(f"kashin({num_iters}) | randk(0.5)").omega(6)  # rand-k's own is 1
    assert bound == (num_iters + 1) / 2
    assert worst <= bound + 1e-12
    assert worst > 1.01 or num_iters == 1


def test_only_the_last_clip_makes_kashin_biased():
    assert (Codec("kashin").is_biased, Codec("kashin").omega(10)) == (False, 0)
    lossy = Codec("kashin(last_iter_clip=true)")
    assert (lossy.is_biased, lossy.omega(10), lossy.alpha(10)) == (True, None, None)


@pytest.mark.parametrize(
    ("action", "complaint"),
    [
        (lambda: Hadamard(12), "power of two"),
        (lambda: Hadamard(0), "at least 1"),
        (lambda: Hadamard(0.5), "whole number"),
        (lambda: Kashin(num_iters=0), "num_iters"),
        (lambda: Kashin(eta=1), "eta"),
        (lambda: Kashin(delta=0), "delta"),
        (lambda: Hadamard().encode(np.ones((2, 2, 2)), Params(seed=0)), "vector or a matrix"),
        (lambda: Kashin().encode(np.ones(()), Params(seed=0)), "vector or a matrix"),
        (lambda: Hadamard().encode(np.ones(2), Params(signs=[1, 0])), "each 1 or -1"),
        (lambda: walsh_hadamard(np.ones((2, 3))), "power of two"),
        (lambda: walsh_hadamard(np.ones(4)), "matrix"),
    ],
)
def test_bad_input_is_named(action, complaint):
    with pytest.raises(JariloError, match=complaint):
        action()
