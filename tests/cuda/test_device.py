"""Memory, users' kernels, threads and the cache, on a GPU or on the stand-in."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jarilo.devices import Array, Kernel, Program
from jarilo.devices.cuda.compiler import Compiler, load_compiler
from jarilo.devices.cuda.libraries import DRIVER_LIBRARY
from jarilo.devices.source import Search, generate
from jarilo.errors import BuildError, DeviceError, JariloTypeError, JariloValueError
from tests.cuda.gpu import new_cuda_device

pytestmark = pytest.mark.cuda


def launch(program, name, arguments, *sizes):
    kernel = Kernel(program, name)
    kernel.set_args(*arguments)
    kernel.set_sizes(*sizes)
    kernel()


def test_the_driver_is_the_one_asked_for(gpu):
    wanted = {"pycuda": "pycuda_driver"}.get(
        os.environ.get("JARILO_CUDA_DRIVER"), "bindings_driver"
    )
    assert type(gpu.context).__module__.endswith(wanted)


def test_cpu_shaped_kernels_are_refused():
    with pytest.raises(JariloValueError, match="only GPU-shaped"):
        new_cuda_device(kernel_shape="cpu")


@pytest.mark.parametrize("count", [1, 1009, 300_001])
def test_copies_keep_their_order_among_launches(plain, count):
    array = Array.zeros(count, np.float32)
    for turn in range(20):
        array.view(0, (count,)).assign(np.arange(count) + turn)
        launch(plain, "affine", (array, count, 2, 1), 1, 1)
    expected = np.arange(count, dtype=np.float32) + 19
    expected[0] = 39
    np.testing.assert_array_equal(array.numpy(), expected)


def test_a_kernel_sees_a_view_at_its_offset(plain):
    array = Array(np.ones(9, np.float32))
    launch(plain, "affine", (array.view(3, (5,)), 5, 2, 1), 5)
    assert array.numpy().tolist() == [1, 1, 1, 3, 3, 3, 3, 3, 1]


@pytest.mark.parametrize(
    ("global_size", "local_size"),
    [
        ((1,), None),
        ((1009,), None),
        ((1009,), (64,)),
        ((7, 45), None),
        ((7, 45), (4, 8)),
        ((1, 1, 131), None),
        ((5, 3, 7), (2, 2, 4)),
    ],
)
def test_sizes_count_work_items(plain, global_size, local_size):
    sizes = (*global_size, 1, 1)[:3]
    out = Array.zeros(sizes[::-1], np.int32)
    launch(plain, "number", (out, *sizes), global_size, local_size)
    z, y, x = np.indices(out.shape)
    np.testing.assert_array_equal(out.numpy(), x + 1000 * y + 1_000_000 * z)


@pytest.mark.parametrize(
    ("global_size", "local_size", "message"),
    [
        (256, 256, "in groups of 256.*the most is 128"),
        ((1, 1, 128), (1, 1, 128), "by axis"),
        ((1, 65536), (1, 1), r"\(1, 65536, 1\) groups"),
        ((4, 4), (4,), "1, 2 or 3 numbers"),
        ((1, 1, 1, 1), None, "1, 2 or 3 numbers"),
    ],
)
def test_impossible_sizes_are_refused_at_the_call(gpu, plain, global_size, local_size, message):
    with pytest.raises(DeviceError, match=f"kernel number.*{message}"):
        launch(plain, "number", (Array.zeros(1, np.int32), 1, 1, 1), global_size, local_size)
    gpu.sync()


def test_arguments_of_each_width_arrive(plain):
    out = Array.zeros(6, np.float64)
    launch(plain, "echo", (np.int16(-3), out, 70_000, 0.1, None, 0.5, -(2**40)), 1)
    assert out.numpy().tolist() == [-3, 70_000, 0.1, 1, 0.5, -(2**40)]


@pytest.mark.bindings
def test_a_scalar_of_the_wrong_width_is_refused(plain):
    with pytest.raises(JariloTypeError, match="argument a of kernel echo has 2 bytes"):
        launch(plain, "echo", (np.int64(3), Array.zeros(6, np.float64), 0, 0, None, 0, 0), 1)


def test_a_kernel_that_is_not_extern_c_gets_advice(plain):
    with pytest.raises(DeviceError, match='declare it extern "C"'):
        launch(plain, "mangled", (Array.zeros(1, np.float32),), 1)


def test_a_failed_build_names_the_file_and_line(gpu, tmp_path):
    (tmp_path / "typo.cu").write_text('#include "dialect.cu"\n#include "body.inc"\n')
    (tmp_path / "body.inc").write_text(
        "\nKERNEL void f(GLOBAL real* x) {\n    x[0] = nonesuch;\n}\n"
    )
    with pytest.raises(BuildError, match=r'body\.inc\(3\): error: identifier "nonesuch"'):
        Program(gpu, "typo", folders=[tmp_path])


def test_a_program_may_include_nvidias_headers(gpu, tmp_path):
    (tmp_path / "halves.cu").write_text(
        '#include <cuda_fp16.h>\nextern "C" __global__ void narrow(__half* x) { *x = 1.5f; }\n'
    )
    source = generate({tmp_path / "halves.cu": {}}, {}, Search([], ".cu"))
    assert b"narrow" in load_compiler().compile(source, gpu.target)[0]


def test_programs_come_from_the_cache_unless_it_is_damaged(gpu, tmp_path, monkeypatch):
    compiled, compile_ = [], Compiler.compile
    monkeypatch.setenv("JARILO_CACHE", str(tmp_path))
    monkeypatch.setattr(Compiler, "compile", lambda *a: compiled.append(a) or compile_(*a))
    source = Program(gpu, "probe").source
    gpu.compile(source)
    assert len(compiled) == 1
    entry = next(tmp_path.glob("kernels/*.cu")).with_suffix("")
    entry.write_bytes(entry.read_bytes()[:-100])
    gpu.compile(source)
    assert len(compiled) == 2


def test_threads_share_a_device(gpu, plain):
    def count_up(_):
        array = Array.zeros(100, np.float32)
        step = plain.plan("affine", array, array.size, 1, 1, groups=1)
        for _ in range(50):
            step(), step(), gpu.flush()
        return array.numpy().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_up, range(8))) == [[100] * 100] * 8


def test_a_threads_own_context_is_left_as_it_was(gpu, plain):
    def current():
        context = ctypes.c_void_p()
        assert ctypes.CDLL(DRIVER_LIBRARY).cuCtxGetCurrent(ctypes.byref(context)) == 0
        return context.value

    def work():
        launch(plain, "affine", (Array.zeros(1, np.float32), 1, 2, 1), 1)
        gpu.sync()
        return current()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() is None
    with new_cuda_device().context.current():
        assert work() == current() is not None


def test_a_dropped_array_is_freed_once_its_launches_are_done(gpu, plain, calls):
    freed = calls("free")
    launch(plain, "affine", (Array.zeros(9, np.float32), 9, 2, 1), 9)
    other = gpu.allocate(8)
    assert freed == []
    gpu.flush()
    del other
    gpu.allocate(8)
    assert len(freed) == 2
    gpu.sync()
