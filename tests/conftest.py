"""Devices for the tests. One that is missing fails its tests: nothing is skipped."""

import os

import pytest

from jarilo.devices import open_device
from tests.cuda.gpu import cuda_device

os.environ["JARILO_TUNING"] = "off"  # The user's tuning would change which kernels are tested.

OPENERS = {
    "numpy": lambda: open_device("numpy"),
    "ocl": lambda: open_device("ocl", kernel_shape="cpu"),
    "ocl-gpu-shaped": lambda: open_device("ocl", kernel_shape="gpu"),
    "cuda": cuda_device,
}
KERNEL_DEVICES = ["ocl", "ocl-gpu-shaped", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(params=["numpy", *KERNEL_DEVICES])
def device(request):
    """Each backend in turn, numpy included."""
    return OPENERS[request.param]()


@pytest.fixture(params=KERNEL_DEVICES)
def kernel_device(request):
    """Each backend and kernel shape that is compared with numpy."""
    return OPENERS[request.param]()
