import itertools
from collections import Counter

import numpy as np
import pytest

from jarilo.compression import Codec


def draws(codec, x, count):
    return np.array([codec.decode(codec.encode(x, seed=seed)) for seed in range(count)])


def test_it_sends_no_indices(device):
    assert len(Codec("randk(50)", device).encode(np.ones(5000, np.float32))) == 40 + 4 * 50


def test_it_is_unbiased_and_meets_its_bound_with_equality():
    x, codec, count = np.linspace(-2, 3, 300), Codec("randk(60)"), 500
    decoded = draws(codec, x, count)
    assert ((decoded == 0) | (decoded == 5 * x)).all()
    assert (np.count_nonzero(decoded, axis=1) == 60).all()
    assert codec.omega(300) == 4
    scores = (decoded.mean(axis=0) - x) / (np.abs(x) * np.sqrt(4 / count))
    assert np.abs(scores).max() < 4.5
    assert scores.std() == pytest.approx(1, abs=0.15)
    assert ((decoded - x) ** 2).sum(axis=1).mean() / (x @ x) == pytest.approx(4, rel=0.02)


def test_every_subset_is_equally_likely():
    decoded = draws(Codec("randk(3)"), np.ones(6), 1000)
    seen = Counter(tuple(np.flatnonzero(row)) for row in decoded)
    chi_square = sum((seen[s] - 50) ** 2 / 50 for s in itertools.combinations(range(6), 3))
    assert chi_square < 43.8  # the 99.9th percentile at 19 degrees of freedom


def test_the_picks_of_a_large_tensor_are_spread_like_independent_ones():
    picks = np.flatnonzero(draws(Codec("randk(0.05)"), np.ones(400_000, np.float32), 1)[0])
    for groups in picks // 4000, picks % 100:
        chi_square = ((np.bincount(groups, minlength=100) - 200) ** 2 / 190).sum()
        assert 61 < chi_square < 149  # the 0.1th and 99.9th percentiles at 99 degrees
    assert np.mean(np.diff(picks) == 1) == pytest.approx(0.05, abs=0.006)
