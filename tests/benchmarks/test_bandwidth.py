"""The benchmark runs and counts rightly. No test looks at how long anything takes."""

import subprocess
import sys

import numpy as np

from benchmarks import bandwidth
from benchmarks.gpu_report.parts import ROOT
from jarilo import Array

WORKS = ["copy", "LANS", "topk(0.01)", "topk(0.01), feedback"]


def test_the_yardstick_copies_every_value(device):
    values = np.arange(4 * 1009, dtype=np.float32)
    target = Array.zeros(values.size, np.float32)
    bandwidth.plan_copy(Array(values), target, device)()
    np.testing.assert_array_equal(target.numpy(), values)


def test_a_share_counts_the_values_moved():
    timing = bandwidth.Timing("LANS", 10**6, 12, seconds=8e-3, copy_seconds=1e-3, kernels=[])
    assert list(timing.columns().values()) == ["1,000,000", "LANS", "8.0000", "8.00", "6.0", "75%"]


def command(*arguments):
    module = [sys.executable, "-m", "benchmarks.bandwidth", "--powers", "8", "--rounds", "1"]
    return subprocess.run([*module, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_it_runs_alone_on_numpy():
    lines = command("--backend", "numpy").stdout.splitlines()
    assert [line[14:48].strip() for line in lines[2:]] == WORKS


def test_it_names_kernels_on_opencl():
    output = command("--backend", "ocl", "--kernels").stdout
    assert "trust.cl: trust_apply" in output
    assert "topk.cl: list_candidates" in output


def test_a_wrong_backend_is_one_line():
    child = command("--backend", "metal")
    assert child.returncode == 1
    assert child.stderr.startswith("bandwidth: unknown backend 'metal'")
