import re
from pathlib import Path

import pytest

from jarilo.devices import open_device
from jarilo.profiling import peaks, timing


@pytest.fixture(autouse=True)
def brief_peaks(monkeypatch):
    monkeypatch.setattr(peaks, "LONG_SECONDS", 0)
    monkeypatch.setattr(timing, "MAX_REPEATS", 1)


def test_the_table_comes_before_the_result(jarilo):
    run = jarilo("train", "tiny.py", "--steps", 8, "--profile", "--out", "run")
    assert re.search(r"(?s)^Profile of numpy.*step \(mean of 3\).*\nweights_sha256", run.out)
    assert f"The trace is in {Path('run', 'trace.json')}" in run.err


@pytest.mark.parametrize("backend", ["numpy", "ocl"])
def test_a_peak_is_an_amount_over_a_time(backend, monkeypatch):
    def a_microsecond(launches, device, rounds):
        launches[0]()
        return 1e-6

    monkeypatch.setattr(peaks, "seconds_for", a_microsecond)
    device = open_device(backend)
    operations = 2 * 48**3
    if backend == "ocl":
        program = peaks.build(device, "float32")
        values = 32 * device.traits.compute_units * program.lanes * program.vector
        operations = 2 * 16 * peaks.chains(device) * values
    found = peaks.measure(device, "float32")
    assert (found.gflops, found.gb_per_second) == pytest.approx((operations / 1e3, 2**19 / 1e3))
