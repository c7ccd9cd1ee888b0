import numpy as np
import pytest

from jarilo.devices import Array, Kernel, Program, open_device
from jarilo.devices.source import Search
from jarilo.errors import BuildError, JariloTypeError, JariloValueError
from tests.devices import processes

FAULT = "int fault(void) { return nonesuch; }\n"


@pytest.fixture
def build(tmp_path):
    folder = tmp_path / "мои kernels"
    folder.mkdir()

    def build(main, header="// One line, with a ß.\n" * 20):
        (folder / "main.cl").write_text(main, encoding="utf-8-sig")
        (folder / "header.h").write_text(header, encoding="utf-8", newline="\r\n")
        return Program(open_device("ocl"), "main", {"A": 1, "B": True}, folders=[folder])

    return build


@pytest.mark.parametrize(
    ("files", "place"),
    [
        (["__kernel void k(__global int* a,\n__global int* b) {\nnonesuch;\n}"], "main.cl:3:"),
        (['#include "header.h"\n\n' + FAULT], "main.cl:3:"),
        (['\n#include "header.h"\n', "\n\n\n" + FAULT], "header.h:4:"),
        (['#if !A\n#include "header.h"\n#endif\n' + FAULT], "main.cl:4:"),
        (['#if !B\n#include "header.h"\n#else\n' + FAULT + "#endif\n"], "main.cl:4:"),
        (['/*\n#include "gone.h"\n*/\n' + FAULT], "main.cl:4:"),
    ],
)
def test_a_failed_build_shows_the_real_file_and_line(build, files, place):
    with pytest.raises(
        BuildError, match=f"^main.cl does not build.*\\n.*мои kernels/{place}.*nonesuch"
    ):
        build(*files)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (['\n#include "gone.h"'], r"main\.cl:2: there is no gone\.h"),
        (['#include "header.h"', '#include "main.cl"'], r"main\.cl includes itself"),
        (["__kernel void k(__global int a[]) {}"], r"a\[\]: write that as a pointer"),
        (["__kernel void k(\n#if A\nint a\n#endif\n) {}"], "may not depend on the preprocessor"),
    ],
)
def test_what_cannot_be_built_is_explained(build, files, message):
    with pytest.raises(BuildError, match=message):
        build(*files)


@pytest.mark.parametrize(("written", "wanted"), [(".cl", ".cu"), (".cu", ".cl")])
def test_our_file_does_not_stand_in_for_a_users_other_language(written, wanted, tmp_path):
    assert Search([tmp_path], wanted).program("scale").name == "scale.cl"
    (theirs := tmp_path / f"scale{written}").write_text("// in no dialect")
    assert Search([tmp_path], written).program("scale") == theirs
    with pytest.raises(BuildError, match=f"there is no scale{wanted} beside"):
        Search([tmp_path], wanted).program("scale")


def test_arguments_arrive_whole_or_are_refused(build):
    program = build("""
        // __kernel void ghost(int a) {}
        kernel void put(global long* out, global int* absent, int a, ulong b, short c) {
            out[0] = a; out[1] = b; out[2] = c; out[3] = absent == 0;
        }
        kernel void sums(local float* scratch) {}
    """)
    out = Array.zeros(4, np.int64)
    kernel = program.plan("put", out, None, -1, 2**40, np.int16(3), groups=1)
    kernel()
    assert out.numpy().tolist() == [-1, 2**40, 3, 1]
    for index, value in [(2, 2**31), (2, 2.5), (2, np.nan), (3, -1)]:
        with pytest.raises(JariloValueError, match=f"cannot hold {value}"):
            kernel.set_arg(index, value)
    with pytest.raises(JariloTypeError, match="is a short: pass a numpy scalar"):
        kernel.set_arg(4, 3)
    with pytest.raises(JariloTypeError, match="local memory: declare that inside the kernel"):
        Kernel(program, "sums").set_args(out)
    with pytest.raises(JariloValueError, match=r"no kernel ghost; it has put, sums$"):
        Kernel(program, "ghost")


@pytest.mark.parametrize(("limit", "lanes"), [(1, 1), (12, 8), (256, 256)])
def test_groups_fit_the_limit_of_the_device(limit, lanes):
    script = """
        import numpy as np
        from jarilo.devices import Array, Program
        from jarilo.devices.backends import construct
        from jarilo.devices.opencl.runtime import load

        place = next(p for p, d in load()[1].items() if "Portable" in d.platform.name)
        program = Program(construct("ocl:%d:%d" % place, "gpu"), "probe")
        for count in (1, 257, 1009):
            values = np.arange(count, dtype=np.float32)
            array = Array(values)
            program.plan("probe", array, count, groups=program.groups_for(count))()
            np.testing.assert_array_equal(array.numpy(), values * values + 1)
        print(program.lanes)
    """
    assert processes.run(script, POCL_MAX_WORK_GROUP_SIZE=limit).split()[-1] == str(lanes)
