"""What the OpenCL backend does when its driver fails, on a mock of pyopencl."""

import ctypes

import numpy as np
import pytest

from jarilo.devices import Array, Program
from jarilo.devices.opencl import runtime
from jarilo.devices.opencl.device import OpenCLDevice
from jarilo.errors import BuildError, DeviceError
from tests.devices import mock_pyopencl as cl


@pytest.fixture
def new_device(tmp_path, monkeypatch):
    monkeypatch.setenv("JARILO_CACHE", str(tmp_path))
    monkeypatch.setenv("MOCK_DEVICES", "discrete:good")
    [handle] = cl.get_platforms()[0].get_devices()
    monkeypatch.setattr(runtime, "load", lambda: (cl, {(0, 0): handle}))
    return lambda: OpenCLDevice(0, 0)


@pytest.fixture
def builds(monkeypatch):
    """What each program was made from. The kernels of those in `builds.broken` are refused."""

    class Recorded(cl.Program):
        binaries, origins, broken = (b"binary",), [], set()

        def __init__(self, behaviour, *inputs):
            super().__init__(behaviour, "")
            self.origin = "source" if isinstance(inputs[0], str) else "binary"
            self.origins.append(self.origin)

        def build(self, options, cache_dir=None):
            return self

        def all_kernels(self):
            if self.origin in self.broken:
                raise cl.Error("clCreateKernel failed: INVALID_KERNEL")
            return []

    monkeypatch.setattr(cl, "Program", Recorded)
    return Recorded


@pytest.mark.parametrize("call", ["Buffer", "enqueue_copy", "enqueue_nd_range_kernel"])
@pytest.mark.parametrize(
    "code", ["MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY"]
)
def test_full_memory_comes_with_advice(new_device, monkeypatch, call, code):
    def refuse(*arguments, **options):
        raise cl.Error(f"{call} failed: {code}")

    program, values = Program(new_device(), "probe"), Array(np.ones(5, np.float32))
    monkeypatch.setattr(cl, call, refuse)
    with pytest.raises(DeviceError, match=f"{code}; .* full: use a smaller batch or model"):
        program.plan("probe", values, values.size, groups=1)()


def test_kernels_that_cannot_be_created_fail_the_build_and_are_not_cached(new_device, builds):
    builds.broken = {"source"}
    with pytest.raises(BuildError, match=r"does not build for .*\nclCreateKernel failed"):
        Program(new_device(), "probe")
    builds.broken = set()
    builds.origins.clear()
    Program(new_device(), "probe")
    assert builds.origins == ["source"]


def test_a_cached_binary_whose_kernels_cannot_be_created_is_rebuilt(new_device, builds):
    builds.broken = {"binary"}
    for _ in range(2):
        Program(new_device(), "probe")
    assert builds.origins == ["source", "binary", "source"]


def test_each_set_of_build_options_has_its_own_binary(new_device, builds, monkeypatch):
    for options in ("", "-cl-denorms-are-zero", ""):
        monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", options)
        Program(new_device(), "probe")
    assert builds.origins == ["source", "source", "binary"]


def test_a_null_pointer_needs_no_new_pyopencl(new_device):
    kernel, _, _ = Program(new_device(), "probe").plan("probe", None, 0, groups=1).bare().request
    assert kernel.arguments[0].tobytes() == bytes(ctypes.sizeof(ctypes.c_void_p))
