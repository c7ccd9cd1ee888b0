import numpy as np
import pytest

from jarilo import JariloError
from jarilo.data import Dataset, Split
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.transforms import Normalizer


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64", "float16", "float32", "bool"])
def test_statistics_are_those_of_each_channel_over_all_blocks(dtype):
    samples = np.random.default_rng(0).integers(0, [2, 100, 256], (999, 10, 10, 3)).astype(dtype)
    normalizer, exact = Normalizer.standardizing(samples), samples.astype(np.float64)
    np.testing.assert_allclose(normalizer.mean, exact.mean((0, 1, 2)), rtol=1e-10)
    np.testing.assert_allclose(normalizer.deviation, exact.std((0, 1, 2)), rtol=1e-10)
    np.testing.assert_allclose(
        normalizer.invert(normalizer.apply(samples, "f8")), exact, atol=1e-12
    )


@pytest.mark.parametrize("value", [0.0, 0.1, -1e30, np.uint8(255)])
def test_a_constant_feature_is_not_magnified(value):
    assert Normalizer.standardizing(np.full((1001, 2), value)).deviation.tolist() == [1, 1]


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_squares_neither_overflow_nor_vanish(scale):
    samples = np.array([[1.0, 1], [3, 5]]) * [scale, 1]
    np.testing.assert_allclose(
        Normalizer.standardizing(samples).apply(samples, "f4"), [[-1, -1], [1, 1]]
    )


def test_a_row_of_text_is_no_label():
    with pytest.raises(JariloError, match="one label each"):
        Preprocessing.of(Dataset(Split([[1.0]], [["a", "b"]])))


@pytest.mark.parametrize(
    "values",
    [
        *([0, 5.6e-17], [-2e-16, 1e-16], [0, 1.1e-13], [0, 3 * 2.0**-43], [-(2.0**-24), 2.0**-23]),
        *([0.3, 0.1 + 0.2], [1e6, 1e6 + 1e-9], [0.1, float(np.float32(0.1))], [0.99999994, 1]),
    ],
)
def test_rounding_noise_is_not_magnified(values):
    assert Normalizer.standardizing(np.array(values * 9)).deviation.tolist() == [1]


@pytest.mark.parametrize(
    ("start", "step"),
    [(0, 1e-9), (0, 1e-15), (0, 1.6e-25), (1e6, 1e-4), (1.7e9, 1), (1.7e15, 1), (0.5, 1e-10)],
)
def test_small_variation_is_kept(start, step):
    values = start + step * np.arange(200)
    np.testing.assert_allclose(Normalizer.standardizing(values).deviation, values.std(), 1e-3)
