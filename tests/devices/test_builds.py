"""The shortcuts that make PoCL build sooner, and the children that build for a workflow."""

import linecache
import shutil

import numpy as np
import pytest

from jarilo.devices import Array, Program, children, open_device, source
from jarilo.devices.backends import construct
from jarilo.devices.opencl import device as opencl
from jarilo.devices.opencl import pocl_header
from jarilo.errors import BuildError
from tests.devices.likenesses import cpu_address

BODY = """
#include "dialect.cl"
FUNCTION int own_group(void) { return GROUP; }
KERNEL void note(GLOBAL int* out) {
    SHARED int seen[2];
    seen[0] = GROUP * GROUPS, seen[1] = own_group();
    out[GROUP] = seen[0] + seen[1] + EXTRA;
}
"""


@pytest.fixture
def device(tmp_path, monkeypatch):
    """A new device with an empty cache. It keeps the options of its builds from source."""
    address = cpu_address()
    monkeypatch.setenv("JARILO_CACHE", str(tmp_path / "cache"))
    device = construct(address, "cpu")
    device.builds, build = [], device.cl.Program.build

    def noted(program, options, **settings):
        device.builds += [options] * bool(settings)
        return build(program, options, **settings)

    monkeypatch.setattr(device.cl.Program, "build", noted)
    return device


@pytest.fixture
def program(device, tmp_path, monkeypatch):
    """Builds BODY as if it were one of our own files."""
    kernels = tmp_path / "ours"
    (shutil.copytree(source.KERNELS / "dialect", kernels / "dialect") / "note.cl").write_text(BODY)
    monkeypatch.setattr(source, "KERNELS", kernels)
    return lambda extra: Program(device, "note", {"EXTRA": extra})


def notes(program):
    out = Array.zeros(3, np.int32)
    program.plan("note", out, groups=3)()
    return out.numpy().tolist()


def test_a_body_that_is_set_apart_knows_its_group(device, program):
    assert notes(program("abs(-1)")) == [1, 5, 9]
    assert [pocl_header.SKIP_WHOLE in options for options in device.builds] == [True]


def test_the_short_header_has_the_names_that_macros_paste_together(device):
    header = pocl_header.declarations_for("JOIN(JOIN(vstore_half, 8), _rte) JOIN(convert_, int8)")
    names = ("vstore_half8_rte(", "convert_int8(", "convert_int8_sat(", " sinpi(")
    assert [name in header for name in names] == [True, True, False, False]


def test_a_function_that_the_short_header_lacks_costs_another_build(device, program):
    assert notes(program("JOIN(pop, count)(7)")) == [3, 7, 11]
    assert [pocl_header.SKIP_WHOLE in options for options in device.builds] == [True, False]


def test_a_builtin_that_the_compiler_lacks_is_done_without(program, tmp_path):
    lacking = "#ifdef HAS_BUILTINS\n__builtin_nonesuch();\n#endif\n"
    (tmp_path / "note.cl").write_text(BODY.replace("    seen[0] =", f"{lacking}seen[0] ="))
    assert notes(program(0)) == [0, 4, 8]


@pytest.mark.parametrize("trouble", [None, "children fail", "no cache"])
def test_children_build_what_is_put_off_or_else_the_parent_does(
    device, program, monkeypatch, tmp_path, trouble
):
    monkeypatch.setattr(opencl, "_PROGRAMS_PER_CHILD", 1)
    monkeypatch.setattr(
        device, "traits", opencl.Traits(**vars(device.traits) | {"compute_units": 2})
    )
    if trouble == "children fail":
        monkeypatch.setattr(children, "command", lambda *_: [str(tmp_path / "absent")])
    if trouble == "no cache":
        (tmp_path / "cache").touch()
    with device.building_together():
        programs = [program(extra) for extra in (0, 1)]
    assert len(device.builds) == (2 if trouble else 0)
    assert list(map(notes, programs)) == [[0, 4, 8], [1, 5, 9]]


def test_a_build_that_is_put_off_serves_an_early_launch_and_still_fails(device, program):
    with pytest.raises(BuildError, match=r"note\.cl:7:.*nonesuch"), device.building_together():
        assert notes(program(0)) == [0, 4, 8]
        program("nonesuch")


def test_planning_a_kernel_again_leaves_no_generated_code_behind():
    program, values = Program(open_device("ocl"), "probe"), Array.zeros(3, np.float32)
    counts = []
    for _ in range(3):
        program.plan("probe", values, 3, groups=1)()
        counts.append(len(linecache.cache))
    assert counts[0] == counts[-1]
