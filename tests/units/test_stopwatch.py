from types import SimpleNamespace

import pytest

from jarilo.units.control import stopwatch
from jarilo.units.control.stopwatch import Stopwatch


class SlowDevice:
    """Its clock moves only while the host waits for the work that was enqueued."""

    now = pending = 0.0

    def sync(self):
        self.now, self.pending = self.now + self.pending, 0.0


@pytest.fixture
def slow(monkeypatch):
    device = SlowDevice()
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(perf_counter=lambda: device.now))
    return device


def train(watch, device, seconds_of_steps):
    for seconds in seconds_of_steps:
        watch.start(device)
        device.pending += seconds
        watch.count_step(device)
    watch.stop(device)
    device.pending += 1000  # evaluation, which is not training


def test_the_mean_leaves_out_the_first_five_steps_of_each_process(slow):
    watch, resumed = Stopwatch(), Stopwatch()
    train(watch, slow, [10, 10, 10])
    assert (watch.seconds, watch.step_ms) == (30, 10_000)
    train(watch, slow, [10, 10, 1, 3])
    assert (watch.seconds, watch.step_ms) == (54, 2000)
    resumed.restore(watch.readings())
    train(resumed, slow, [10] * 5 + [5])
    assert (resumed.seconds, resumed.step_ms) == (109, 3000)
