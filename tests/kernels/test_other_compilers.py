"""A quick part of `make check-runtimes`: the rows in which Mesa and Intel differ most from PoCL."""

import re
import shutil
import subprocess

import pytest

from jarilo.devices.source import KERNELS, without_comments
from tests import private_runtimes
from tests.kernels import rows

CHECK = """\
import sys
from jarilo.cli import main

_, shape, *parts = sys.argv
for part in parts:
    main(["check", "--backend", "ocl", "--kernel-shape", shape, "--only", part])
"""
PARTS = {
    # Mesa takes x * 0 for 0.
    ("rusticl", "cpu"): ["finite", "natural_dither(9", "conv float32", "lans update float32"],
    ("rusticl", "gpu"): ["finite float32", "not finite: uniform(4) float32", "conv float32"],
    # Intel's vectorizer crashes on the quantizers.
    ("intel", "cpu"): ["quantizer uniform(4)", "finite float32", "conv float32"],
    ("intel", "gpu"): ["quantizer uniform(4) float32", "all2all, transposed float32"],
}
FITTING_PAGES = """\
from jarilo import open_device
from jarilo.checks.table import CASES
from jarilo.devices.opencl.module import OpenCLModule

bind, taken = OpenCLModule.bind, []
OpenCLModule.bind = lambda module, *rest: taken.append(module.local_memory()) or bind(module, *rest)
device = open_device("ocl", kernel_shape="gpu")
for case in CASES:
    if case.name.startswith(("rotation hadamard |", "rotation eden(2)")):
        print(case.mismatches(device, "float64"))
print(0 < max(taken) <= device.traits.local_memory == 32768)
"""


def output_of(runtime, script, *arguments):
    command = [private_runtimes.program(runtime), "-c", script, *arguments]
    child = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    assert (child.returncode, child.stderr) == (0, ""), child.stdout + child.stderr
    return child.stdout


@pytest.mark.parametrize(("runtime", "shape"), PARTS)
def test_rows_agree_with_numpy(runtime, shape):
    output = output_of(runtime, CHECK, shape, *PARTS[runtime, shape])
    devices = re.findall(r"^(\d+) of \1 cases agree with numpy on (.*)", output, re.MULTILINE)
    assert len(devices) == len(PARTS[runtime, shape]), output
    assert ("llvmpipe" in output) == (runtime == "rusticl") and "pthread" not in output


def test_float64_rotations_fit_the_least_local_memory_that_opencl_allows():
    """A page of doubles alone fills it. llvmpipe has no more, but would not complain."""
    assert output_of("rusticl", FITTING_PAGES).split() == ["[]", "[]", "True"]


@pytest.mark.parametrize("is_corrected", [True, False])
def test_quantizers_choose_numpys_codes_where_division_is_rough(tmp_path, is_corrected):
    """Every CPU divides exactly, so this divides as Mesa does on a GPU."""
    path = shutil.copytree(KERNELS, tmp_path / "rough") / "compression/grids.inc"
    text, count = re.subn(r"([a)]) / b;", r"\1 * (1 / b);", path.read_text("utf-8"))
    assert count == 2, "grids.inc has changed: plant this anew"
    path.write_text(text, "utf-8")
    names = [name for name in rows.ROWS if re.match(r"quantizer (natural|uniform\(11)", name)]
    options = {"PYOPENCL_BUILD_OPTIONS": "-DROUGH_DIVISION"} if is_corrected else {}
    outcome = rows.run(names, "Portable", "gpu", kernels=tmp_path / "rough", **options)
    assert bool(outcome.complaints) != is_corrected, outcome.complaints


def files_with(pattern):
    files = (path for path in KERNELS.glob("*/*") if path.is_file())
    return {x.name for x in files if re.search(pattern, without_comments(x.read_text("utf-8")))}


def test_fma_is_called_only_where_one_rounding_matters():
    """Some compilers emulate it, so products use MAD. The probe's shows that builtins link."""
    assert files_with(r"\bfma\(") == {"activate.cl", "grids.inc", "probe.cl"}


def test_no_kernel_multiplies_by_zero_to_find_infinities():
    assert files_with(r"\* (ZERO|0)\b(?![.x])|(?<![\w.])(ZERO|0) \*") == {"dialect.inc"}
