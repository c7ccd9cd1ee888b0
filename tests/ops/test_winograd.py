"""Winograd's method: its tiles on several kinds of CPU, its accuracy, and when it is chosen."""

from dataclasses import replace

import numpy as np
import pytest

from jarilo.checks.case import compare
from jarilo.checks.winograd import passes
from jarilo.devices import Array
from jarilo.devices.device import Traits
from jarilo.errors import JariloError
from jarilo.ops import Epilogue, Geometry
from jarilo.ops.winograd import Winograd
from tests.devices.likenesses import device_like

AVX2 = Traits("cpu", 2, 32, 16, 256, 1 << 15, 1 << 30, float64=True)
PLAIN = Geometry((128, 14, 14, 32), 64, 3, 3, (1,) * 4, (1, 1), False)
ODD = Geometry((7, 17, 15, 41), 70, 3, 3, (1, 3, 0, 1), (1, 1), False)
HALVED = replace(ODD, sliding=(2, 2))
# Its padding skips whole cells, and its last pixels lie under no window.
STRIDED = Geometry((9, 16, 21, 21), 18, 5, 4, (4, 1, 0, 0), (3, 2), True)


def random_passes(geometry):
    random = np.random.default_rng(0)
    return passes(geometry, lambda *shape: Array(random.standard_normal(shape, np.float32)))


def empty_passes(geometry):
    return passes(geometry, lambda *shape: Array(np.empty(shape, np.float32)))


def made(product, device, tunables):
    """The result. `out` gets its values back, since an epilogue may add them."""
    before = product.out.numpy()
    for launch in Winograd().plan(product, device, tunables):
        launch()
    result = product.out.numpy()
    product.out.assign(before)
    return result


@pytest.mark.parametrize(
    ("like", "geometry", "tunables"),
    [
        ("neon", ODD, {"side": 4, "chunk": 3}),
        ("avx2", STRIDED, {"across": 1}),
        ("avx2", replace(ODD, kx=5, ky=5), {"side": 7, "across": 1}),
        ("avx2", HALVED, {"side": 5, "chunk": 3, "span": 2, "sum_vectors": 2}),
        ("avx512", ODD, {}),
    ],
)
def test_passes_agree_with_numpy(like, geometry, tunables):
    for product in random_passes(geometry):
        actual = made(product, device_like(like), tunables)
        product.compute()
        assert compare(product.kind, actual, product.out.numpy()) is None


def test_the_largest_tiles_keep_their_accuracy_with_many_channels():
    geometry = Geometry((2, 10, 10, 512), 16, 3, 3, (1,) * 4, (1, 1), False)
    forward = replace(next(random_passes(geometry)), epilogue=Epilogue())
    forward.a.assign(np.maximum(forward.a.mem, 0))
    doubled = {name: Array(getattr(forward, name).numpy().astype(np.float64)) for name in "ab"}
    exact = replace(forward, **doubled).sums()
    error = made(forward, device_like("avx2"), {"side": 7}) - exact
    assert np.abs(error).max() < 4e-6 * np.abs(exact).max()


def test_slices_of_the_gradient_are_blended_and_do_not_depend_on_the_cores():
    geometry = Geometry((70, 8, 8, 9), 11, 3, 3, (1,) * 4, (1, 1), False)
    product = replace([*random_passes(geometry)][-1], epilogue=Epilogue(alpha=0.5, beta=2.0))
    results = [made(product, device_like("avx2", compute_units=cores), {}) for cores in (1, 64)]
    product.compute()
    assert compare("gradient", results[0], product.out.numpy()) is None
    np.testing.assert_array_equal(*results)


def test_a_nan_reaches_every_value_that_depends_on_it():
    for product in random_passes(ODD):
        product.a.mem[-1, -1, -1, -1] = np.nan
        actual = made(product, device_like("avx512"), {})
        product.compute()
        expected = np.isnan(product.out.numpy())
        assert expected.any() and np.isnan(actual[expected]).all()


@pytest.mark.parametrize(
    ("changes", "able", "chosen"),
    [
        ({}, True, True),
        ({"image_shape": (32, 7, 7, 512), "n_kernels": 512}, True, True),
        ({"kx": 4, "ky": 4, "sliding": (2, 2)}, True, True),
        ({"kx": 5, "ky": 5}, True, True),
        ({"image_shape": (1, 3, 3, 512)}, True, False),
        ({"image_shape": (128, 14, 14, 3)}, False, False),
        ({"kx": 1}, False, False),
        ({"kx": 7, "ky": 7}, False, False),
        ({"sliding": (3, 3)}, False, False),
        ({"groups": 2}, False, False),
        ({"dilation": (2, 1)}, False, False),
    ],
)
def test_it_is_kept_to_where_it_works_and_pays(changes, able, chosen):
    for product in empty_passes(replace(PLAIN, **changes)):
        assert Winograd().can_make(product, AVX2) == able
        assert (product.default(AVX2).method == "winograd") == chosen
        assert not Winograd().can_make(product, replace(AVX2, kernel_shape="gpu"))


def test_tunables_that_do_not_fit_are_refused():
    with pytest.raises(JariloError, match="block"):
        Winograd().plan(next(empty_passes(PLAIN)), device_like("avx2"), {"block": 6000})
