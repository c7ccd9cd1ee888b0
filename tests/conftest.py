"""Devices for the tests. One that is missing fails its tests: nothing is skipped."""

import gc
import os

import pytest

from jarilo.devices import open_device
from tests.cuda.gpu import cuda_device
from tests.quick import Quick

os.environ["JARILO_TUNING"] = "off"  # The user's tuning would change which kernels are tested.

OPENERS = {
    "numpy": lambda: open_device("numpy"),
    "ocl": lambda: open_device("ocl", kernel_shape="cpu"),
    "ocl-gpu-shaped": lambda: open_device("ocl", kernel_shape="gpu"),
    "cuda": cuda_device,
}
KERNEL_DEVICES = ["ocl", "ocl-gpu-shaped", pytest.param("cuda", marks=pytest.mark.cuda)]
# The workers fill the cores. Threads that spin, or wait for one certain core, would only hinder.
FOR_WORKERS = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "POCL_AFFINITY": "0"}
# Their tests take up to a minute each, which at the end would leave the other workers idle.
FIRST = ("tests/kernels/", "tests/benchmarks/")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run quick tests from every area")


def pytest_configure(config):
    # Thousands of snapshots would each wait for the disk. The tests' child processes still do.
    os.fsync = os.fstat
    if config.getoption("quick"):
        config.pluginmanager.register(Quick(OPENERS))
    if config.getoption("numprocesses", None):
        os.environ.update(FOR_WORKERS)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(FIRST))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all the tests, and all of PyTorch.


@pytest.fixture(params=["numpy", *KERNEL_DEVICES])
def device(request):
    """Each backend in turn, numpy included."""
    return OPENERS[request.param]()


@pytest.fixture(params=KERNEL_DEVICES)
def kernel_device(request):
    """Each backend and kernel shape that is compared with numpy."""
    return OPENERS[request.param]()
