"""Schedules against known values and PyTorch's, and the unit that follows them."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from jarilo.errors import JariloError, JariloTypeError, JariloValueError
from jarilo.graph import Unit
from jarilo.units.rates import (
    ArbitraryStep,
    Exponential,
    Fixed,
    Inverse,
    LearningRateAdjust,
    StepExponential,
    WarmupConstantDecay,
    WarmupCosine,
)


def follow(adjust, steps):
    factors = []
    for _ in range(steps):
        adjust.run()
        factors.append(adjust.rate_scale.numpy().item())
    return factors


def started(device, schedule, **settings):
    adjust = LearningRateAdjust(None, schedule=schedule, **settings)
    adjust.initialize(device)
    return adjust


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (WarmupConstantDecay(8, 0.25, 0.25), [0.5, 1, 1, 1, 0.8, 0.6, 0.4, 0.2, 0, 0]),
        (WarmupConstantDecay(3, 0), [0.75, 0.5, 0.25, 0, 0]),
        (WarmupConstantDecay(3, 0.5, 0.5), [0.5, 1, 1, 0]),
        (WarmupConstantDecay(1), [1, 0]),
        (WarmupConstantDecay(1, 0), [1, 0]),
        (WarmupConstantDecay(2), [1, 0.5, 0]),
        (WarmupCosine(4, 0.5), [0.5, 1, 0.75, 0.25, 0, 0]),
        (WarmupCosine(1, final=0.1), [1, 0.1]),
        (Fixed(), [1, 1]),
        (Exponential(0.5, a_ratio=2), [1, 0.25, 0.0625]),
        (StepExponential(0.5, step=2), [1, 1, 0.5, 0.5, 0.25]),
        (Inverse(1, pow_ratio=2), [1, 1 / 4, 1 / 9]),
        (ArbitraryStep([(1, 2), (0.1, 1)]), [1, 1, 0.1, 0]),
    ],
    ids=str,
)
def test_known_factors(schedule, factors):
    assert_allclose([schedule(step + 1) for step in range(len(factors))], factors, rtol=1e-14)


@pytest.mark.parametrize("kind", [WarmupConstantDecay, WarmupCosine])
def test_no_step_of_a_run_is_wasted(kind):
    for steps in range(1, 30):
        assert min(map(kind(steps), range(1, steps + 1))) > 0


def test_cosine_matches_pytorch():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    oracle = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=21, eta_min=0.1)
    for step in range(1, 22):
        optimizer.step()
        oracle.step()
        assert WarmupCosine(20, 0, 0.1)(step) == pytest.approx(oracle.get_last_lr()[0], rel=1e-12)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (WarmupConstantDecay, [0], "steps must be at least 1"),
        (WarmupConstantDecay, [10, 100], "warmup must be .* at most 1"),
        (WarmupConstantDecay, [10, 0.6, 0.6], r"warmup \+ constant must be"),
        (WarmupCosine, [10.5], "steps must be a whole number"),
        (WarmupCosine, [10, 0.1, -1], "final must be"),
        (Exponential, [0], "gamma must be finite and above 0"),
        (StepExponential, [0.5, 0], "step must be at least 1"),
        (Inverse, [-1], "gamma must be finite and at least 0"),
        (ArbitraryStep, [[0.1, 5]], "must hold pairs"),
        (ArbitraryStep, [[(0.1, 0)]], "a length must be at least 1"),
    ],
)
def test_bad_arguments_are_refused(kind, arguments, message):
    with pytest.raises(JariloError, match=message):
        kind(*arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_unit_follows_its_schedule_across_windows(device, dtype):
    adjust = started(device, lambda step: 1 / step, dtype=dtype)
    assert follow(adjust, 1030) == (1 / np.arange(1, 1031)).astype(dtype).tolist()


def test_a_window_is_uploaded_only_when_it_is_used_up(kernel_device, monkeypatch):
    adjust, upload, steps = started(kernel_device, Fixed()), kernel_device.upload, set()

    def note_upload(*arguments):
        steps.add(adjust.step_count)
        upload(*arguments)

    monkeypatch.setattr(kernel_device, "upload", note_upload)
    follow(adjust, 1030)
    assert steps == {0, 1024}


def test_the_step_outlives_a_restore_an_initialize_and_a_new_schedule(device):
    first, second = started(device, Fixed()), started(device, lambda step: 10 * step)
    follow(first, 3)
    follow(second, 1)
    second.restore(first.state())
    assert follow(second, 2) == [40, 50]
    second.initialize(device)
    assert follow(second, 1) == [60]
    second.schedule = lambda step: step
    assert follow(second, 1) == [7]
    with pytest.raises(JariloValueError, match="saved steps must be at least 0"):
        second.restore({"steps": -1})


@pytest.mark.parametrize(
    ("schedule", "error", "message"),
    [
        (lambda step: 2 - step, JariloValueError, "factor at step 3 must be .* at least 0"),
        (lambda step: [1, 0][step - 1], IndexError, "out of range"),
    ],
)
def test_a_schedule_fails_only_at_a_step_that_is_reached(device, schedule, error, message):
    adjust = started(device, schedule)
    assert follow(adjust, 2) == [1, 0]
    with pytest.raises(error, match=message):
        adjust.run()


@pytest.mark.parametrize("schedule", [0.1, "exp", Fixed])
def test_what_is_no_schedule_is_refused(schedule):
    with pytest.raises(JariloTypeError, match="schedule must be a function"):
        LearningRateAdjust(None, schedule=schedule)


def test_a_unit_without_a_rate_cannot_be_added():
    with pytest.raises(JariloTypeError, match="not a unit with a rate_scale"):
        LearningRateAdjust(None, schedule=Fixed()).add_gd_unit(Unit(None))
