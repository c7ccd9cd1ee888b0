from dataclasses import replace

import numpy as np
import pytest

from jarilo.compression import Codec
from jarilo.compression.stages import topk
from jarilo.devices import list_devices, open_device
from jarilo.devices.backends import construct

SIZE = 40_003


def by_sorting(x, k):
    kept = np.zeros_like(x)
    order = np.argsort(-np.abs(x), kind="stable")[:k]
    kept[order] = x[order]
    return kept


def samples(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    normal = random.standard_normal(SIZE)
    yield "normal", normal
    yield "zeros", np.zeros(SIZE)
    yield "equal", np.full(SIZE, -3.0)
    yield "few magnitudes", random.integers(-3, 4, SIZE)
    yield "mostly zero", normal * (random.random(SIZE) < 0.002)
    yield "zeros at the end", normal * (np.arange(SIZE) < 390)
    yield "zeros at the start", normal * (np.arange(SIZE) > SIZE - 390)
    yield "rising", np.arange(SIZE)
    yield "falling", -np.arange(SIZE)[::-1]
    yield "one crowded stretch", normal * np.where(np.arange(SIZE) // 2000 == 7, 100, 1)
    yield "last bits", 1 + float(limits.eps) * random.integers(0, 700, SIZE)
    yield "huge", normal * (float(limits.max) / 8)
    yield "subnormal", normal * (float(limits.tiny) / 64)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [1, 400, 3000, SIZE - 1])
def test_it_keeps_what_a_stable_sort_keeps(device, dtype, k):
    codec = Codec(f"topk({k})", device)
    for name, values in samples(dtype):
        x = values.astype(dtype)
        np.testing.assert_array_equal(codec.decode(codec.encode(x)), by_sorting(x, k), name)


def test_a_lane_may_have_many_bins():
    """Two lanes are the fewest that share the bins. tests/kernels/test_small_groups.py has 8."""
    device = construct(list_devices("ocl")[0].address, "gpu")
    device.traits = replace(device.traits, max_lanes=2)
    codec = Codec("topk(400)", device)
    for name, values in samples(np.float32):
        x = values.astype(np.float32)
        np.testing.assert_array_equal(codec.decode(codec.encode(x)), by_sorting(x, 400), name)


def test_a_cpu_finds_the_same_in_many_launches(monkeypatch):
    monkeypatch.setattr(topk, "MOST_PICKS_AT_ONCE", 0)
    codec = Codec("topk(400)", open_device("ocl", kernel_shape="cpu"))
    for name, values in samples(np.float32):
        x = values.astype(np.float32)
        np.testing.assert_array_equal(codec(x), by_sorting(x, 400), name)


def test_a_guess_that_is_too_high_changes_nothing(kernel_device, monkeypatch):
    monkeypatch.setattr(topk, "MARGIN", -100)  # The floor is then the sample's largest value.
    x = np.random.default_rng(1).standard_normal(SIZE).astype(np.float32)
    codec = Codec("topk(2000)", kernel_device)
    np.testing.assert_array_equal(codec.decode(codec.encode(x)), by_sorting(x, 2000))


def test_a_million_values_take_under_nine_bits_an_index(device):
    x = np.random.default_rng(2).standard_normal(2**20 + 77).astype(np.float32)
    codec, k = Codec("topk(0.01)", device), x.size // 100
    message = codec.encode(x)
    assert 8 * len(message) < k * (32 + 9)
    np.testing.assert_array_equal(codec.decode(message), by_sorting(x, k))


def test_it_ranks_by_magnitude_and_ties_go_to_the_lowest_index(device):
    codec = Codec("topk(1)", device)
    assert codec.decode(codec.encode([-9, 1, 2])).tolist() == [-9, 0, 0]
    assert codec.decode(codec.encode([1, -2, 2])).tolist() == [0, -2, 0]


@pytest.mark.parametrize("stage", ["topk", "randk"])
@pytest.mark.parametrize(
    ("k", "size", "kept"),
    [(0.001, 10, 1), (11, 10, 10), (0.01, 1000, 10), (0.29, 100, 29), (1, 7, 1), (1.0, 7, 7)],
)
def test_k_is_a_count_or_a_share_and_is_clamped(device, stage, k, size, kept):
    codec = Codec(f"{stage}({k})", device)
    assert np.count_nonzero(codec.decode(codec.encode(np.ones(size, np.float32)))) == kept
