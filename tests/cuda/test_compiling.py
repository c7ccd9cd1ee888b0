"""Every program compiles for the oldest and a recent GPU, with no spill and no stray double."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from jarilo.checks.table import CASES
from jarilo.devices import Array, KernelDevice, Program, source
from jarilo.devices.cuda.compiler import load_compiler
from jarilo.devices.device import Module, Traits
from jarilo.errors import JariloError
from jarilo.ops import Epilogue, Forward, Geometry, InputGradient, Matmul, WeightGradient
from tests.kernels.rows import FOR_CPUS

pytestmark = pytest.mark.cuda

TARGETS = ("sm_75", "sm_90")
WARNINGS = ("--ptxas-options=--warn-on-spills", "--ptxas-options=--warn-on-double-precision-use")


class Collector(KernelDevice, Module):
    """Looks like an H100, runs nothing, and keeps the sources that it is given."""

    backend, name, source_folder, source_suffix = "cuda", "collector", "cuda", ".cu"
    traits = Traits("gpu", 132, 16, 32, 1024, 48 << 10, 80 << 30, float64=True)

    def __init__(self):
        super().__init__()
        self.sources = []

    def compile(self, source):
        self.sources.append(source)
        return self

    def allocate(self, nbytes):
        return np.zeros(nbytes, np.uint8)

    def upload(self, target, values):
        target.buffer[target.offset :][: values.size] = values

    def download(self, source, values):
        values[:] = source.buffer[source.offset :][: values.size]

    def sync(self):
        pass

    def max_lanes(self):
        return self.traits.max_lanes

    def bind(self, *launch):
        return lambda: None


@cache
def complaints(program):
    """What the assembler says against a program. Double precision is no fault in float64."""
    logs = [load_compiler().compile(program, target, WARNINGS)[1] for target in TARGETS]
    lines = [line for log in logs for line in log.splitlines() if line.startswith("ptxas")]
    is_double = "#define sizeof_dtype 8" in program.text
    return [line for line in lines if not (is_double and "double precision" in line)]


def full_size_products(gpu):
    """The table's shapes are small, and get small tiles. These get the ones that fill registers."""

    def zeros(*shape):
        return Array.zeros(shape, np.float32)

    for flips in ((False, True), (False, False), (True, False)):
        Matmul(*(zeros(2048, 2048) for _ in range(3)), Epilogue(), *flips).plan(gpu)
    shape = Geometry((128, 28, 28, 32), 64, 3, 3, (1, 1, 1, 1), (1, 1), False)
    image, code, weights = (
        zeros(*sizes) for sizes in (shape.image_shape, shape.code_shape, shape.weights_shape)
    )
    Forward(image, weights, code, Epilogue(bias=zeros(64), activation="relu"), shape).plan(gpu)
    InputGradient(code, weights, image, Epilogue(), shape).plan(gpu)
    WeightGradient(image, code, weights, Epilogue(), shape).plan(gpu)


def programs_outside_the_table(gpu):
    Program(gpu, "probe")
    Program(gpu, "epilogue", Epilogue(activation="softplus", beta=1.0).defines())


BUILDERS = {
    "full-size products": full_size_products,
    "outside the table": programs_outside_the_table,
    **{case.name: lambda gpu, case=case: case.results(gpu, case.dtypes[0]) for case in CASES},
}


@cache
def programs_of(builder):
    gpu = Collector()
    BUILDERS[builder](gpu)
    return gpu.sources


@pytest.mark.parametrize("builder", BUILDERS)
def test_programs_compile_cleanly(builder):
    found = {
        program.title: said for program in programs_of(builder) if (said := complaints(program))
    }
    assert found == {}


def test_no_file_is_left_out():
    texts = (program.text for builder in BUILDERS for program in programs_of(builder))
    used = {Path(path).name for text in texts for path in re.findall(r'#line 1 "(.*)"', text)}
    files = {path.name for path in source.KERNELS.glob("*/*.*")}
    replaced = {name.replace(".cu", ".cl") for name in files if name.endswith(".cu")}
    assert {name for name in files - replaced - used if not re.match(FOR_CPUS, name)} == set()


def test_a_users_file_serves_cuda_only_if_it_is_in_the_dialect(tmp_path):
    body = "KERNEL void fill(GLOBAL real* out, int n) { FOR_SHARE(i, n, 1) out[i] = 1; }"
    (tmp_path / "shared.cl").write_text(f'#include "dialect.cl"\n{body}\n')
    (tmp_path / "plain.cl").write_text("__kernel void fill(__global float* out) {}\n")
    assert not complaints(Program(Collector(), "shared", folders=[tmp_path]).source)
    with pytest.raises(JariloError, match=r"there is no plain\.cu in"):
        Program(Collector(), "plain", folders=[tmp_path])


def test_a_users_header_does_not_replace_one_of_ours(tmp_path):
    (tmp_path / "err_input.inc").write_text("#error theirs")
    assert "theirs" not in Program(Collector(), "dropout", folders=[tmp_path]).source.text


@pytest.mark.parametrize(("spill", "complaint"), [(True, "spill"), (False, "double precision")])
def test_planted_waste_is_found(spill, complaint):
    folder = Path(__file__).with_name("kernels")
    program = Program(Collector(), "wasteful", {"SPILL": spill}, folders=[folder])
    assert sum(complaint in line for line in complaints(program.source)) >= len(TARGETS)
