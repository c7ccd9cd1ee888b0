"""The backends that have kernels. A new one needs its class and a row here."""

from typing import Any

from jarilo.devices.cuda import CUDADevice
from jarilo.devices.device import KernelDevice
from jarilo.devices.opencl.device import OpenCLDevice

# Among devices of one kind, `auto` prefers the earlier backend.
BACKENDS: dict[str, type[CUDADevice | OpenCLDevice]] = {"cuda": CUDADevice, "ocl": OpenCLDevice}


def construct(address: str, kernel_shape: str | None = None, **options: Any) -> KernelDevice:
    """The device at a full address, such as "ocl:0:1", without a probe."""
    backend, *indices = address.split(":")
    return BACKENDS[backend](*map(int, indices), kernel_shape=kernel_shape, **options)
