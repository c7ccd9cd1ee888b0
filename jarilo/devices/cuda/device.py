"""CUDADevice: one NVIDIA GPU, with its memory and its queue."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices.array import Array
from jarilo.devices.cuda import libraries
from jarilo.devices.cuda.compiler import OLDER_PACKAGES_ADVICE, load_compiler
from jarilo.devices.cuda.cublas import CuBLAS
from jarilo.devices.cuda.driver import Context, Driver, DriverError
from jarilo.devices.cuda.module import CUDAModule
from jarilo.devices.cuda.stream import Command, Stream
from jarilo.devices.device import KernelDevice, Module, Pointer, Traits
from jarilo.devices.program import Launch
from jarilo.devices.source import Source
from jarilo.errors import DeviceError, JariloValueError

_OLDEST_CUDA = 12
# The first NVIDIA driver of each major version of CUDA.
_DRIVER_RELEASES = {12: 525, 13: 580}

logger = logging.getLogger("jarilo")


class _Buffer:
    """Device memory. Python may drop it on any thread, and in the middle of a capture, where
    freeing is forbidden. So it only joins the `garbage`, which the device frees when it can."""

    def __init__(self, allocation: Any, garbage: list[Any]) -> None:
        self.address = int(allocation)
        self._allocation, self._garbage = allocation, garbage

    def __del__(self) -> None:
        self._garbage.append(self._allocation)


class CUDADevice(KernelDevice):
    backend = "cuda"
    source_folder = "cuda"
    source_suffix = ".cu"

    @staticmethod
    def absence() -> str | None:
        try:
            libraries.choose_package()
        except DeviceError as error:
            return str(error)
        return None

    @staticmethod
    def survey() -> list[tuple[str, str, str]]:
        """The address, name and kind of each GPU that the driver lists."""
        driver = _matching_driver()
        return [
            (
                f"cuda:{index}",
                driver.name(index),
                "integrated GPU" if driver.attribute(index, "INTEGRATED") else "discrete GPU",
            )
            for index in range(driver.count())
        ]

    def __init__(
        self,
        index: int,
        *,
        kernel_shape: str | None = None,
        tf32: bool = False,
        vendor_libraries: bool = True,
        replay: bool = True,
    ) -> None:
        super().__init__()
        if kernel_shape == "cpu":
            raise JariloValueError("CUDA runs only GPU-shaped kernels: kernel_shape cannot be cpu")
        driver = _matching_driver()
        if not 0 <= index < driver.count():
            known = ", ".join(f"{address} ({name})" for address, name, _ in self.survey())
            raise DeviceError(f"there is no device cuda:{index}, only {known}")
        self.name = driver.name(index)
        self.tf32, self._vendor_libraries = tf32, vendor_libraries
        major, minor = (
            driver.attribute(index, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        self.target = load_compiler().target(10 * major + minor)
        cuda, libraries_used = driver.version(), "with" if vendor_libraries else "without"
        self.driver = f"CUDA {cuda[0]}.{cuda[1]}, {load_compiler()}, {libraries_used} cuBLAS"
        self.own_memory = driver.memory(index)
        self.traits = Traits(
            kernel_shape="gpu",
            compute_units=driver.attribute(index, "MULTIPROCESSOR_COUNT"),
            vector_bytes=16,
            vector_registers=32,
            max_lanes=driver.attribute(index, "MAX_THREADS_PER_BLOCK"),
            local_memory=driver.attribute(index, "MAX_SHARED_MEMORY_PER_BLOCK"),
            max_allocation=self.own_memory,
            float64=True,
        )
        self._garbage: list[Any] = []
        self.context = driver.open(index)
        with self.working("opening the device"):
            self.stream = Stream(self.context, replay=replay)

    def allocate(self, nbytes: int) -> Any:
        with self.working(f"allocating {nbytes:,} bytes") as context:
            if self._garbage:
                self._finish()
            try:
                return _Buffer(context.allocate(nbytes), self._garbage)
            except DriverError as error:
                if error.code != "OUT_OF_MEMORY":
                    raise
            # Units refer to each other, so a dropped workflow's Arrays wait for the collector.
            self.stream.flush()
            gc.collect()
            self._finish()
            return _Buffer(context.allocate(nbytes), self._garbage)

    def upload(self, target: Pointer, values: NDArray[np.uint8]) -> None:
        with self.working(f"uploading {values.size:,} bytes"):
            self.stream.upload(target.buffer.address + target.offset, values)

    def download(self, source: Pointer, values: NDArray[np.uint8]) -> None:
        with self.working(f"downloading {values.size:,} bytes"):
            self.stream.download(source.buffer.address + source.offset, values)

    def enqueue(self, command: Command) -> None:
        with self.context.lock:
            if self.stream.add(command):
                self.flush()

    def flush(self) -> None:
        if self.stream.pending:
            with self.working("running the queue"):
                self.stream.flush()

    def sync(self) -> None:
        with self.working("running the queue"):
            self.stream.flush()
            self._finish()

    def compile(self, source: Source) -> Module:
        return CUDAModule(self, load_compiler().build(source, self.target), source)

    def vendor_matmul(
        self,
        a: Array,
        b: Array,
        out: Array,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> Launch | None:
        if self._cublas is None:
            return None
        return self._cublas.matmul(a, b, out, transpose_a, transpose_b, alpha, beta)

    @contextmanager
    def working(self, action: str) -> Iterator[Context]:
        """The context, current on this thread and for it alone. Errors name the `action`."""
        try:
            with self.context.current():
                yield self.context
        except DeviceError as error:
            raise DeviceError(f"{self} failed while {action}: {error}") from error

    @cached_property
    def _cublas(self) -> CuBLAS | None:
        if not self._vendor_libraries:
            return None
        try:
            return CuBLAS(self, tf32=self.tf32)
        except DeviceError as error:
            logger.warning("dense layers will use Jarilo's own kernel, and not cuBLAS: %s", error)
            return None

    def _finish(self) -> None:
        """Wait for the GPU, and free what has been dropped. No pending launch can use that."""
        self.context.synchronize()
        while self._garbage:
            self.context.free(self._garbage.pop())


def _matching_driver() -> Driver:
    """The driver, if it has a GPU and can run what NVRTC makes.

    A cubin runs on any driver of its major version of CUDA, and on later ones.
    """
    driver, compiler = libraries.load_driver(), load_compiler()
    (major, minor), needed = driver.version(), max(compiler.version[0], _OLDEST_CUDA)
    if major < needed:
        release = f" to {_DRIVER_RELEASES[needed]} or later" if needed in _DRIVER_RELEASES else ""
        otherwise = f", or {OLDER_PACKAGES_ADVICE}" if major == _OLDEST_CUDA else ""
        raise DeviceError(
            f"the NVIDIA driver supports CUDA {major}.{minor}, which is too old for {compiler}: "
            f"update it{release}{otherwise}"
        )
    if not driver.count():
        raise DriverError("cuDeviceGetCount", "CUDA_ERROR_NO_DEVICE")
    return driver
