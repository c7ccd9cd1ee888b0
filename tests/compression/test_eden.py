import numpy as np
import pytest

from jarilo import JariloError
from jarilo.compression import Codec
from jarilo.compression.params import Params
from jarilo.compression.stage_parts.lloyd_max import normal_codebook
from jarilo.compression.stages.eden import Eden


def round_trip(stage, x, **params):
    return stage.decode(stage.encode(x, Params(params)), Params(params), shape=x.shape)


def relative_error(y, x):
    return np.square(y - x).sum() / np.square(x).sum()


@pytest.mark.parametrize("bits", range(1, 9))
def test_each_centroid_is_the_mean_of_its_cell(bits):
    centroids, edges, error = normal_codebook(bits)
    nodes, weights = np.polynomial.legendre.leggauss(60)
    lows, highs = np.append(-10, edges)[:, None], np.append(edges, 10)[:, None]
    points = (lows + highs) / 2 + (highs - lows) / 2 * nodes
    masses = (highs - lows) / 2 * weights * np.exp(-(points**2) / 2) / np.sqrt(2 * np.pi)
    assert centroids.size == 2**bits
    np.testing.assert_allclose(centroids, (masses * points).sum(1) / masses.sum(1), atol=1e-11)
    np.testing.assert_allclose(edges - centroids[:-1], centroids[1:] - edges, atol=1e-14)
    assert error == pytest.approx((masses * (points - centroids[:, None]) ** 2).sum(), rel=1e-7)


def test_the_centroids_are_the_published_ones():
    np.testing.assert_allclose(normal_codebook(1).centroids[1:], [0.7979], atol=5e-5)
    np.testing.assert_allclose(normal_codebook(2).centroids[2:], [0.4528, 1.5104], atol=5e-5)


@pytest.mark.parametrize(("bits", "published"), [(1, 0.572), (2, 0.133), (3, 0.036), (4, 0.0096)])
def test_its_errors_are_the_published_ones(bits, published):
    x, codec = np.random.default_rng(0).lognormal(size=2**17), Codec(f"eden({bits})")
    assert relative_error(codec.decode(codec.encode(x)), x) == pytest.approx(published, rel=0.03)
    assert codec.omega(x.size) == pytest.approx(published, rel=0.01)
    assert not codec.is_biased


@pytest.mark.parametrize("bits", [1, 3, 8])
@pytest.mark.parametrize("head", [[1], [1, 1], [2, 1], [*range(30)]], ids=len)
def test_sparse_input_is_unbiased_and_within_omega(bits, head):
    """With a single round of signs, (2, 1, 0, ...) would never decode near itself."""
    x, runs = np.append(head, np.zeros(4096 - len(head))), 48
    decoded = round_trip(Eden(bits), np.tile(x, (runs, 1)), seed=bits)  # Each block draws anew.
    omega = Codec(f"eden({bits})").omega(x.size)
    assert np.mean([relative_error(y, x) for y in decoded]) < 1.05 * omega
    assert relative_error(decoded.mean(0), x) < 1.2 * omega / runs


@pytest.mark.parametrize("size", [2, 32, 100])
def test_senders_errors_average_out_in_short_tensors_too(size):
    x, runs = np.random.default_rng(size).lognormal(size=size), 300
    decoded = [round_trip(Eden(1), x, seed=4, sender=sender) for sender in range(runs)]
    omega = Codec("eden(1)").omega(size)
    assert np.mean([relative_error(y, x) for y in decoded]) < 1.05 * omega
    assert relative_error(np.mean(decoded, axis=0), x) < 2 * omega / runs


@pytest.mark.parametrize("bits", [1, 4])
def test_under_error_feedback_it_takes_the_scale_of_least_error(bits):
    x = np.random.default_rng(0).lognormal(size=4096)
    unbiased, least = (round_trip(Eden(bits), x, seed=1, contracts=c) for c in (False, True))
    assert unbiased @ x == pytest.approx(x @ x)
    np.testing.assert_allclose(least, unbiased * (unbiased @ x) / (unbiased @ unbiased))


@pytest.mark.parametrize("bits", range(1, 9))
def test_kernels_find_the_nearest_centroid(kernel_device, bits):
    x, spec = np.random.default_rng(bits).standard_normal(9000, np.float32), f"eden({bits})"
    expected, actual = Codec(spec).encode(x, 3), Codec(spec, kernel_device).encode(x, 3)
    codes = slice(-(8192 + 1024) * bits // 8, None)
    # A value within rounding of an edge may fall either way.
    assert sum(a != b for a, b in zip(actual[codes], expected[codes], strict=True)) <= 2


@pytest.mark.parametrize("bits", [0, 9, 1.5])
def test_bits_are_checked(bits):
    with pytest.raises(JariloError, match="bits must be"):
        Eden(bits)
