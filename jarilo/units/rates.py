"""Learning-rate schedules, and the unit that follows one.

A schedule is any callable from the step, which is 1 for the first update, to a factor on the rates.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jarilo import validation
from jarilo.devices import Array, Program
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.graph import AcceleratedUnit, Unit, Workflow
from jarilo.storage import State

Schedule = Callable[[int], float]

_WINDOW = 1024


class LearningRateAdjust(AcceleratedUnit):
    """Sets `rate_scale` to the schedule's next factor. Run it once before each update.

    The device holds the factors of up to 1,024 steps, so the schedule is asked ahead of time and
    must depend on the step alone. Assigning another `schedule` takes effect at the next run.
    """

    view_group = "TRAINER"
    learns_each = "step"

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        schedule: Schedule,
        dtype: DTypeLike = np.float32,
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, name=name)
        self.schedule = _checked_schedule(schedule)
        self.rate_scale = Array(np.ones(1, validation.real_dtype("dtype", dtype)))
        self._window = Array.zeros(_WINDOW, self.rate_scale.dtype)
        self._position = Array.zeros(1, np.int32)
        self._steps = 0
        self._window_schedule, self._window_end = schedule, 0

    @property
    def step_count(self) -> int:
        """How many factors have been handed out."""
        return self._steps

    def add_gd_unit(self, unit: Unit) -> None:
        """Make an update unit or a gradient unit follow the schedule."""
        if not isinstance(unit, Unit) or not hasattr(unit, "rate_scale"):
            raise JariloTypeError(f"{self.label}: {unit!r} is not a unit with a rate_scale")
        unit.link_attrs(self, "rate_scale")

    def run(self) -> None:
        if self._steps >= self._window_end or self.schedule is not self._window_schedule:
            with self.blamed():
                self._refill()
        super().run()
        self._steps += 1

    def _refill(self) -> None:
        _checked_schedule(self.schedule)
        factors = [self._factor(self._steps + 1)]
        with suppress(Exception):  # It may end with its run, and fails again if that gets so far.
            while len(factors) < _WINDOW:
                factors.append(self._factor(self._steps + 1 + len(factors)))
        self._window.assign(np.pad(factors, (0, _WINDOW - len(factors))))
        self._position.assign(0)
        self._window_schedule, self._window_end = self.schedule, self._steps + len(factors)

    def _factor(self, step: int) -> float:
        name, largest = f"the schedule's factor at step {step}", np.finfo(self._window.dtype).max
        return validation.number(name, self.schedule(step), least=0, most=float(largest))

    def numpy_run(self) -> None:
        self.rate_scale.mem[0] = self._window.mem[self._position.mem[0]]
        self._position.mem[0] += 1

    def kernel_init(self) -> None:
        program = Program(self.kernel_device, "rates", dtype=self.rate_scale.dtype, lanes=1)
        arguments = (self._window, self._position, self.rate_scale)
        self.launches = [program.plan("next_rate", *arguments, groups=1)]

    def state(self) -> State:
        return {"steps": self._steps}

    def restore(self, state: Mapping[str, Any]) -> None:
        with self.blamed():
            self._steps = validation.integer("the saved steps", state.get("steps"), least=0)
        self._window_end = 0


def _checked_schedule(schedule: Any) -> Schedule:
    if not callable(schedule) or isinstance(schedule, type):
        raise JariloTypeError(
            "schedule must be a function from the step to a factor, such as "
            f"WarmupConstantDecay(1000), not {schedule!r}"
        )
    return schedule


@dataclass(frozen=True)
class _Warmup:
    """A line up to 1 over a share of the `steps`, rounded to whole ones.

    It takes at least one, as does a run of a single step, so that the shortest runs learn too.
    """

    steps: int
    warmup: float = 0.1

    def __post_init__(self) -> None:
        validation.integer("steps", self.steps)
        for share in fields(self)[1:]:
            validation.number(share.name, getattr(self, share.name), least=0, most=1)

    def __call__(self, step: int) -> float:
        warmup = max(round(self.warmup * self.steps), 1) if self.warmup or self.steps == 1 else 0
        return step / warmup if step <= warmup else self._after(warmup, min(step, self.steps + 1))

    def _after(self, warmup: int, step: int) -> float:
        raise NotImplementedError


@dataclass(frozen=True)
class WarmupConstantDecay(_Warmup):
    """The LANS paper's schedule: a warmup, a level share of the steps, and a line down to 0.

    It reaches 0 one step after `steps`, where the paper's wastes the last step.
    """

    constant: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.number("warmup + constant", round(self.warmup + self.constant, 12), most=1)

    def _after(self, warmup: int, step: int) -> float:
        level_end, end = min(warmup + round(self.constant * self.steps), self.steps), self.steps + 1
        return min((end - step) / (end - level_end), 1.0)


@dataclass(frozen=True)
class WarmupCosine(_Warmup):
    """A warmup, then half a cosine wave down to `final`, one step after `steps`."""

    final: float = 0.0

    def _after(self, warmup: int, step: int) -> float:
        height = (1 + math.cos(math.pi * (step - warmup) / (self.steps + 1 - warmup))) / 2
        return self.final + (1 - self.final) * height


# Veles' policies, with its argument names. Their t counts from 0: it is the step less one.


@dataclass(frozen=True)
class Fixed:
    """Veles' `fixed`: always 1."""

    def __call__(self, step: int) -> float:
        return 1.0


@dataclass(frozen=True)
class Exponential:
    """Veles' `exp`: gamma ^ (a_ratio * t)."""

    gamma: float
    a_ratio: float = 1.0

    def __post_init__(self) -> None:
        validation.number("gamma", self.gamma, above=0)
        validation.number("a_ratio", self.a_ratio)

    def __call__(self, step: int) -> float:
        return _power(self.gamma, self.a_ratio * (step - 1))


@dataclass(frozen=True)
class StepExponential:
    """Veles' `step_exp`: gamma ^ floor(t / step)."""

    gamma: float
    step: int

    def __post_init__(self) -> None:
        validation.number("gamma", self.gamma, above=0)
        validation.integer("step", self.step)

    def __call__(self, step: int) -> float:
        return _power(self.gamma, (step - 1) // self.step)


@dataclass(frozen=True)
class Inverse:
    """Veles' `inv`: (1 + gamma * t) ^ -pow_ratio."""

    gamma: float
    pow_ratio: float = 1.0

    def __post_init__(self) -> None:
        validation.number("gamma", self.gamma, least=0)
        validation.number("pow_ratio", self.pow_ratio)

    def __call__(self, step: int) -> float:
        return _power(1 + self.gamma * (step - 1), -self.pow_ratio)


@dataclass(frozen=True)
class ArbitraryStep:
    """Veles' `arbitrary_step`: pairs of a factor and the steps that it lasts, and then 0."""

    lrs_with_lengths: Sequence[tuple[float, int]]

    def __post_init__(self) -> None:
        try:
            pairs = [(factor, length) for factor, length in self.lrs_with_lengths]
        except (TypeError, ValueError):
            pairs = []
        if not pairs:
            raise JariloValueError(
                f"lrs_with_lengths must hold pairs (factor, steps), not {self.lrs_with_lengths!r}"
            )
        checked = tuple(
            (validation.number("a factor", factor, least=0), validation.integer("a length", length))
            for factor, length in pairs
        )
        object.__setattr__(self, "lrs_with_lengths", checked)

    def __call__(self, step: int) -> float:
        for factor, length in self.lrs_with_lengths:
            if step <= length:
                return factor
            step -= length
        return 0.0


def _power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return math.inf  # which LearningRateAdjust refuses, naming the step
