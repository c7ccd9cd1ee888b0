import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from jarilo.random import MAX_SEED, Purpose, Stream, philox

STREAM = Stream(seed=7, purpose=Purpose.CODEC, step=11, tensor=13)
COUNT = 200_000
# Kolmogorov's distance that a true sample of this size exceeds once in a thousand times.
KOLMOGOROV_LIMIT = 1.95 / math.sqrt(COUNT)


# The philox4x32 lines with 10 rounds in Random123's kat_vectors (D. E. Shaw Research).
@pytest.mark.parametrize(
    "vector",
    [
        "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
        "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
        "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
    ],
)
def test_philox_gives_the_known_answers(vector):
    words = [int(word, 16) for word in vector.split()]
    counter, (low_key, high_key), expected = words[:4], words[4:6], words[6:]
    answer = philox(high_key << 32 | low_key, *counter)
    np.testing.assert_array_equal(answer, np.array(expected, np.uint32), strict=True)


def test_the_counters_parts_broadcast():
    words = philox(5, np.arange(3), np.arange(2)[:, None], 8, 9)
    assert words.shape == (2, 3, 4)
    np.testing.assert_array_equal(words[1, 2], philox(5, 2, 1, 8, 9))


def test_the_counter_is_block_tensor_step_purpose():
    expected = np.concatenate([philox(7, block, 13, 11, 3) for block in range(2)])
    np.testing.assert_array_equal(STREAM.words(8), expected)


def test_purposes_keep_the_values_that_stored_runs_depend_on():
    names = "WEIGHTS SHUFFLE CODEC COIN DROPOUT POOLING AUGMENTATION SPLIT"
    assert [Purpose[name] for name in names.split()] == list(range(1, 9))


@pytest.mark.parametrize("method", [Stream.words, Stream.uniform, Stream.normal])
@pytest.mark.parametrize("count", [0, 1, 4, 7])
def test_a_shorter_draw_is_the_start_of_a_longer(method, count):
    np.testing.assert_array_equal(method(STREAM, count), method(STREAM, 9)[:count], strict=True)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 8},
        {"seed": 7 + 2**32},
        {"seed": MAX_SEED},
        {"purpose": Purpose.SHUFFLE},
        {"step": 12},
        {"tensor": 14},
        {"step": 13, "tensor": 11},
    ],
    ids=str,
)
def test_neighbouring_streams_are_uncorrelated(change):
    correlation = np.corrcoef(STREAM.uniform(COUNT), replace(STREAM, **change).uniform(COUNT))[0, 1]
    assert abs(correlation) < 4 / math.sqrt(COUNT)


def test_every_bit_is_fair():
    shares = np.unpackbits(STREAM.words(COUNT).view(np.uint8)).reshape(COUNT, 32).mean(axis=0)
    assert np.abs(shares - 0.5).max() < 4 * 0.5 / math.sqrt(COUNT)


def distance_from_uniform(values):
    return np.abs(np.sort(values) - (np.arange(COUNT) + 0.5) / COUNT).max()


def test_uniforms_are_the_top_24_bits_and_evenly_spread():
    values = STREAM.uniform(COUNT)
    assert values.dtype == np.float32
    np.testing.assert_array_equal(values.astype(float) * 2**24, STREAM.words(COUNT) // 256)
    assert distance_from_uniform(values) < KOLMOGOROV_LIMIT


def test_normals_follow_the_bell_curve_and_not_each_other():
    values = STREAM.normal(COUNT)
    quantiles = [(1 + math.erf(value / math.sqrt(2))) / 2 for value in values]
    assert distance_from_uniform(quantiles) < KOLMOGOROV_LIMIT
    assert abs(np.mean(values**4) - 3) < 4 * math.sqrt(96 / COUNT)
    assert abs(np.mean(values[1:] * values[:-1])) < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize("count", [0, 1, 1009])
def test_a_permutation_has_each_index_once(count):
    assert sorted(STREAM.permutation(count)) == list(range(count))


def test_all_orders_are_equally_likely():
    seen = Counter(tuple(replace(STREAM, step=step).permutation(3)) for step in range(1200))
    chi_square = sum((seen[order] - 200) ** 2 / 200 for order in itertools.permutations(range(3)))
    assert chi_square < 20.5  # Five degrees of freedom exceed this once in a thousand times.


@pytest.mark.parametrize("seed", [np.int8(7), np.int32(7), np.int64(2**62), np.uint64(MAX_SEED)])
def test_a_numpy_integer_is_as_good_a_seed_as_a_plain_one(seed):
    words = [replace(STREAM, seed=given).words(8) for given in (seed, int(seed))]
    np.testing.assert_array_equal(*words)


@pytest.mark.parametrize("count", [0, 1, 255, 256, 257])
def test_few_words_are_drawn_like_many(count):
    stream = Stream(2**64 - 3, Purpose.CODEC, step=2**32 - 1, tensor=7, first_block=15 * 2**28)
    np.testing.assert_array_equal(stream.words(count), stream.words(1000)[:count], strict=True)
