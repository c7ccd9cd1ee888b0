"""The wall time of training steps."""

import time
from collections.abc import Mapping

from jarilo import validation
from jarilo.devices import Device

# The first steps of a process warm its caches, so they stay out of the mean.
WARMUP_STEPS = 5
_READINGS = ("seconds", "steps", "warm_seconds", "warm_steps")


class Stopwatch:
    """Times stretches of steps. It waits for the device at both ends of each, and only there."""

    def __init__(self) -> None:
        self.seconds, self.steps = 0.0, 0
        self.warm_seconds, self.warm_steps = 0.0, 0
        self._started: float | None = None
        self._steps_here, self._steps_at_start = 0, 0

    @property
    def step_ms(self) -> float:
        if self.warm_steps:
            return 1000 * self.warm_seconds / self.warm_steps
        return 1000 * self.seconds / max(self.steps, 1)

    def start(self, device: Device) -> None:
        if self._started is None:
            device.sync()
            self._started, self._steps_at_start = time.perf_counter(), self._steps_here

    def count_step(self, device: Device) -> None:
        self._steps_here += 1
        if self._steps_here == WARMUP_STEPS:
            self.stop(device)

    def stop(self, device: Device) -> None:
        if self._started is None:
            return
        device.sync()
        seconds, self._started = time.perf_counter() - self._started, None
        steps = self._steps_here - self._steps_at_start
        self.seconds += seconds
        self.steps += steps
        if self._steps_at_start >= WARMUP_STEPS:
            self.warm_seconds += seconds
            self.warm_steps += steps

    def readings(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in _READINGS}

    def restore(self, readings: Mapping[str, float]) -> None:
        for name in _READINGS:
            validation.number(f"the saved {name}", readings[name], least=0)
            setattr(self, name, readings[name])
