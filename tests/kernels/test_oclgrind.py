"""The kernels have no race, overrun, divergent barrier or uninitialized read under Oclgrind.

PoCL runs a group's lanes in turn, and so passes kernels that lack barriers. Oclgrind follows each
access. It knows buffers and not Arrays, so it misses an overrun within a packed buffer.
"""

import re
import shutil

import pytest

from jarilo.devices.source import KERNELS
from tests.kernels import rows
from tests.kernels.collector import covering_rows

LANES = 16
# Oclgrind cannot run LLVM's `freeze`, which a late pass puts wherever / and % share operands.
# Preparing for link-time optimization stops short of that pass, and is four times as fast to
# simulate as no optimization.
BUILD_OPTIONS = "-w -flto=thin"
SHARES = 2


def simulate(names, shape="gpu", *, lanes=LANES, kernels=KERNELS, max_errors=5):
    assert shutil.which("oclgrind"), "Oclgrind is missing: apt-get install oclgrind"
    wrapper = (
        *("oclgrind", "--data-races", "--uninitialized", "--max-errors", str(max_errors)),
        *("--num-threads", "1", "--max-wgsize", str(lanes)),
    )
    options = {"PYOPENCL_BUILD_OPTIONS": BUILD_OPTIONS}  # Given so, they are in the cache's key.
    return rows.run(names, "Oclgrind", shape, wrapper=wrapper, kernels=kernels, **options)


@pytest.mark.parametrize("share", range(SHARES))
def test_every_gpu_shaped_kernel_is_clean(share):
    """Rows that differ only in sizes are left to the stand-in, which finds overruns far sooner."""
    outcome = simulate(covering_rows()[share::SHARES])
    assert (outcome.complaints, max(outcome.lanes)) == ("", LANES)


@pytest.mark.parametrize("share", range(SHARES))
def test_every_row_is_clean_in_the_cpu_shape(share):
    outcome = simulate(list(rows.ROWS)[share::SHARES], "cpu")
    assert (outcome.complaints, outcome.lanes) == ("", [1])


def test_groups_of_full_size_are_clean():
    outcome = simulate(["all2all", "topk and lans on odd lengths"], lanes=256)
    assert outcome.complaints == ""
    assert max(outcome.lanes) == 256


RACE, OVERRUN = "data race", "Invalid (read|write)"
# The file, a pattern in it and its replacement, a row that runs it, and what Oclgrind must say.
FAULTS = {
    "product lacks a barrier before it reads a tile": (
        *("product_gpu.cl", r"BARRIER\(\);(?=\s*next =)", ""),
        *("all2all, transposed", RACE),
    ),
    "product lacks a barrier before it refills a tile": (
        *("product_gpu.cl", r"BARRIER\(\);(?=\s*\})", ""),
        *("all2all, transposed", RACE),
    ),
    "reduction lacks a barrier between levels": (
        *("dialect.inc", r"BARRIER\(\);(?=[\s\\]*\})", ""),
        *("mse evaluator", RACE),
    ),
    "reduction has a barrier in a branch": (
        *("dialect.inc", r"BARRIER\(\);(?=[\s\\]*\})", "if (LANE < reach) BARRIER();"),
        *("mse evaluator", "divergence"),
    ),
    "buffer is overrun by one": (
        *("add.cl", r"FOR_SHARE\(i, count,", "FOR_SHARE(i, count + 1,"),
        *("add 257", OVERRUN),
    ),
    "shared array is one short": (
        *("elementwise_loss.cl", r"scratch\[LANES\]", "scratch[LANES - 1]"),
        *("mse evaluator", OVERRUN),
    ),
    "shared value is never written": (
        *("dialect.inc", r"scratch\[LANE\] = value;", "if (LANE != 3) scratch[LANE] = value;"),
        *("mse evaluator", "Uninitialized value"),
    ),
    "private sum is never zeroed": (
        *("elementwise_loss.cl", r"losses = ZERO", "losses"),
        *("mse evaluator", "Uninitialized value"),
    ),
}


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "row", "finding"), FAULTS.values(), ids=FAULTS
)
def test_planted_fault_is_found(tmp_path, file, pattern, replacement, row, finding):
    kernels = shutil.copytree(KERNELS, tmp_path / "planted")
    (path,) = kernels.glob(f"*/{file}")
    text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"))
    assert count, f"{file} has changed: plant this fault anew"
    path.write_text(text, encoding="utf-8")
    # A race may first show as thousands of uninitialized values.
    assert re.search(finding, simulate([row], kernels=kernels, max_errors=20_000).complaints)
