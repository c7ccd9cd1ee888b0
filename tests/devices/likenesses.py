"""This machine's OpenCL CPU, with the traits of other devices."""

from dataclasses import replace
from functools import cache

from jarilo.devices import list_devices
from jarilo.devices.backends import construct

TRAITS = {
    "neon": {"kernel_shape": "cpu", "vector_bytes": 16, "vector_registers": 32},
    "avx2": {"kernel_shape": "cpu", "vector_bytes": 32, "vector_registers": 16},
    "avx512": {"kernel_shape": "cpu", "vector_bytes": 64, "vector_registers": 32},
    "large gpu": {"kernel_shape": "gpu", "compute_units": 132},
    "small gpu": {"kernel_shape": "gpu", "compute_units": 1},
}


def cpu_address():
    """Not the best device: a GPU has no room for the private arrays of CPU-shaped kernels."""
    return next(found.address for found in list_devices("ocl") if found.kind == "CPU")


@cache
def device_like(name, **more):
    device = construct(cpu_address())
    device.traits = replace(device.traits, **{"compute_units": 2} | TRAITS[name] | more)
    return device
