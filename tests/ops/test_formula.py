"""Formulas give on a device what they give on numpy, or are refused by name."""

import math

import numpy as np
import pytest

from jarilo import Array, JariloError
from jarilo.devices import Program
from jarilo.ops.formula import kernel_code

SOURCE = """#include "dialect.cl"
KERNEL void apply(GLOBAL const real* xs, GLOBAL real* results, int size) {
    FOR_SHARE(at, size, VECTOR) {
        const realv x = load(xs + at, size - at);
        %s
    }
}
"""
FORMULAS = [
    lambda x: np.where((x > 0) & ~(x >= 1), x**2, -x / 3) + np.sign(x) * ((x < -1) | (x == 1)),
    lambda x: np.clip(x, -1, np.inf) + np.maximum(0.5, x) - np.minimum(x, 1e-3),
    lambda x: np.logaddexp(0, x) + np.sqrt(abs(x)) ** 1.5 + np.log(np.cosh(x)) + 2**x,
    lambda x: np.maximum(0, x),
    lambda x: 7,
]


def test_kernels_compute_what_numpy_does(kernel_device, tmp_path):
    x = np.float32([*np.arange(-9, 9) / 4, np.nan])
    stores = (
        f"store({kernel_code(formula, 'x')}, results + {row} * size + at, size - at);"
        for row, formula in enumerate(FORMULAS)
    )
    (tmp_path / "apply.cl").write_text(SOURCE % "\n".join(stores))
    results = Array.zeros((len(FORMULAS), x.size), x.dtype)
    program = Program(kernel_device, "apply", folders=[tmp_path])
    program.plan("apply", Array(x), results, x.size, groups=1)()
    for found, formula in zip(results.numpy(), FORMULAS, strict=True):
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(found, formula(x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda x: x if x > 0 else 0, "an `if`"),
        (lambda x: math.exp(x), "the math module"),
        (lambda x: x - x.mean(), "an array's mean"),
        (np.cumsum, "np.cumsum"),
        (lambda x: x * np.ones(3), "a constant of type ndarray"),
    ],
)
def test_what_is_not_element_wise_is_refused(formula, cause):
    with pytest.raises(JariloError, match=f"a formula cannot use {cause}"):
        kernel_code(formula, "x")
