"""GradientAccumulator and GradientClipper, used alone."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from jarilo.checks.case import TOLERANCES
from jarilo.devices import Array, open_device
from jarilo.errors import GraphError, JariloError
from jarilo.units.updates import GradientAccumulator, GradientClipper

SHAPES = [(3, 5), (0,), (20_001,), (1,)]


def started(unit, gradients, device):
    unit.gradients = [Array(values) for values in gradients]
    unit.initialize(device)
    return unit


def clipped(gradients, max_norm, device):
    clipper = started(GradientClipper(None, max_norm=max_norm), gradients, device)
    clipper.run()
    return [array.numpy() for array in clipper.gradients], clipper.norm


def accumulator_of(gradients, device):
    accumulator = GradientAccumulator(None)
    accumulator.step_ended = False
    return started(accumulator, gradients, device)


def summed(accumulator, minibatches):
    for gradients in minibatches:
        accumulator.step_ended = gradients is minibatches[-1]
        for array, values in zip(accumulator.gradients, gradients, strict=True):
            array.assign(values)
        accumulator.run()
    return [array.numpy() for array in accumulator.gradients]


def test_each_step_gets_the_sum_of_its_own_minibatches(device, draw):
    accumulator = accumulator_of(draw(SHAPES), device)
    summed(accumulator, [[np.full(shape, np.nan) for shape in SHAPES] for _ in range(2)])
    for count in (3, 1, 2):
        minibatches = [draw(SHAPES) for _ in range(count)]
        for actual, *parts in zip(summed(accumulator, minibatches), *minibatches, strict=True):
            assert_array_equal(actual, sum(parts))


def test_float16_is_summed_in_float32_and_its_overflow_shows(device):
    accumulator = accumulator_of([np.zeros(2, np.float16)], device)
    minibatches = [[np.float16([value, 30_000])] for value in (2048, 1, 1)]
    assert summed(accumulator, minibatches)[0].tolist() == [2050, np.inf]


def test_half_a_step_cannot_be_saved(draw):
    accumulator = accumulator_of(draw([3]), open_device("numpy"))
    accumulator.run()
    with pytest.raises(GraphError, match="in the middle of a step"):
        accumulator.state()


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-6), (np.float16, 1e-3)])
def test_clipping_matches_pytorch(device, draw, dtype, rtol):
    gradients = draw(SHAPES, dtype)
    twins = [torch.zeros(shape, dtype=torch.float64) for shape in SHAPES]
    for twin, values in zip(twins, gradients, strict=True):
        twin.grad = torch.tensor(values).double()
    expected_norm = torch.nn.utils.clip_grad_norm_(twins, 100).item()
    results, norm = clipped(gradients, 100, device)
    assert norm == pytest.approx(expected_norm, rel=1e-6)
    for actual, twin in zip(results, twins, strict=True):
        assert_allclose(actual, twin.grad, rtol=rtol, atol=np.finfo(dtype).smallest_subnormal)


@pytest.mark.parametrize("scale", [0, 1e-40, 1e-3])
def test_a_short_gradient_keeps_every_bit(device, draw, scale):
    gradients = [values * np.float32(scale) for values in draw(SHAPES)]
    for actual, values in zip(clipped(gradients, 1, device)[0], gradients, strict=True):
        assert_array_equal(actual, values)


@pytest.mark.parametrize(
    ("dtype", "value", "max_norm"),
    [
        *((np.float32, *pair) for pair in [(3e38, 1), (3e38, 1e-30), (1e-30, 1e-30), (3e38, 3e38)]),
        *((np.float64, *pair) for pair in [(1e308, 1e-300), (1e-300, 1e-300)]),
    ],
)
def test_lengths_neither_overflow_nor_underflow(device, dtype, value, max_norm):
    gradients = [np.full(size, value, dtype) for size in (9000, 1000)]
    results, norm = clipped(gradients, max_norm, device)
    tolerance = TOLERANCES[np.dtype(dtype).name]
    assert_allclose(np.concatenate(results), max_norm / 100, rtol=tolerance)
    assert norm == pytest.approx(100 * value, rel=tolerance, abs=0)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_neither_hidden_nor_spread(device, draw, bad):
    gradients = draw(SHAPES)
    gradients[2][12_345] = bad
    results, norm = clipped(gradients, 1, device)
    assert not np.isfinite(norm)
    for actual, values in zip(results, gradients, strict=True):
        assert_array_equal(actual, values)


def test_empty_tensors_have_no_length(device):
    assert clipped([np.zeros(0, np.float32)], 1, device)[1] == 0


@pytest.mark.parametrize("max_norm", [0, -1, np.nan, np.inf, None, 1e-50, 1e50])
def test_a_bad_limit_is_refused(draw, max_norm):
    with pytest.raises(JariloError, match="max_norm must be"):
        clipped(draw([3]), max_norm, open_device("numpy"))


@pytest.mark.parametrize(
    ("gradients", "cause"),
    [
        ([], "empty list"),
        ([np.ones(3)], "must be an Array"),
        ([Array(np.ones(3, np.int32))], "must hold float16"),
        ([Array(np.ones(3)), Array(np.ones(3, np.float32))], "does not mix"),
        ([Array(np.ones(3))] * 2, "share memory"),
    ],
)
def test_bad_gradients_are_refused(gradients, cause):
    clipper = GradientClipper(None, max_norm=1)
    clipper.gradients = gradients
    with pytest.raises(JariloError, match=cause):
        clipper.initialize(open_device("numpy"))
