"""The OpenCL backend."""

import atexit
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from jarilo.devices import build_pool, cache
from jarilo.devices.device import KernelDevice, Module, Pointer, Traits
from jarilo.devices.opencl import runtime
from jarilo.devices.opencl.module import OpenCLLaunch, OpenCLModule
from jarilo.devices.opencl.runtime import explained
from jarilo.devices.source import Source
from jarilo.errors import DeviceError

# The host waits when it is this many commands ahead, so that progress and Ctrl-C stay prompt.
_MAX_IN_FLIGHT = 512
# Larger uploads block, so that their host copies are not kept waiting in the queue.
_MAX_QUEUED_UPLOAD = 1 << 20
# Child processes build for us if each gets this many programs: a compiler is slow to start.
_PROGRAMS_PER_CHILD, _PROGRAMS_PER_CHILD_ONCE_COMPILING = 3, 16
_MAX_CHILDREN = 8
_QUEUE_ROW = 32  # as in affinity.cl

# The programs whose builds this thread has put off.
_put_off: ContextVar[list[OpenCLModule] | None] = ContextVar("put_off", default=None)


class OpenCLDevice(KernelDevice):
    backend = "ocl"
    source_folder = "ocl"
    source_suffix = ".cl"

    @staticmethod
    def survey() -> list[tuple[str, str, str]]:
        """The address, name and kind of each device that the drivers list."""
        cl, devices = runtime.load()
        return [
            (f"ocl:{platform_index}:{index}", device.name.strip(), _kind(cl, device))
            for (platform_index, index), device in devices.items()
        ]

    def __init__(self, platform_index: int, index: int, *, kernel_shape: str | None = None) -> None:
        super().__init__()
        self.cl, devices = runtime.load()
        if (platform_index, index) not in devices:
            raise DeviceError(f"there is no device ocl:{platform_index}:{index}")
        self.handle = handle = devices[platform_index, index]
        self.name = handle.name.strip()
        self.driver = f"{handle.version}; {handle.driver_version}; {handle.platform.version}"
        with self.reporting("opening the device"):
            self.context = self.cl.Context([handle])
            self.queue = self.cl.CommandQueue(self.context)
        self._in_flight: list[Any] = []
        # A runtime's threads may crash if the process ends under them.
        atexit.register(self._drain)

        is_cpu = _kind(self.cl, handle) == "CPU"
        self.is_pocl = is_cpu and "pocl" in handle.platform.version.lower()
        self.own_memory = None if is_cpu else handle.global_mem_size
        self.has_compiled, self._address = False, f"ocl:{platform_index}:{index}"
        vector_bytes = 4 * min(max(handle.native_vector_width_float, 4), 16)
        is_narrow_x86 = vector_bytes < 64 and re.match("x86|amd64|i.86", platform.machine().lower())
        self.traits = Traits(
            kernel_shape=kernel_shape or ("cpu" if is_cpu else "gpu"),
            compute_units=handle.max_compute_units,
            vector_bytes=vector_bytes,
            vector_registers=16 if is_narrow_x86 else 32,
            max_lanes=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
            local_memory=handle.local_mem_size,
            max_allocation=handle.max_mem_alloc_size,
            float64="cl_khr_fp64" in handle.extensions,
        )

    @cached_property
    def queues(self) -> Any:
        """The buffer in which PoCL's threads take their groups, as affinity.cl lays it out."""
        threads, flags = self.traits.compute_units, self.cl.mem_flags
        values = np.zeros((2 + threads) * _QUEUE_ROW + threads, np.int32)
        values[0] = threads
        return self.cl.Buffer(self.context, flags.READ_WRITE | flags.COPY_HOST_PTR, hostbuf=values)

    def allocate(self, nbytes: int) -> Any:
        with self.reporting(f"allocating {nbytes:,} bytes"):
            return self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, nbytes)

    def upload(self, target: Pointer, values: NDArray[np.uint8]) -> None:
        blocking = values.size > _MAX_QUEUED_UPLOAD
        with self.reporting(f"uploading {values.size:,} bytes"):
            event = self.cl.enqueue_copy(
                self.queue, target.buffer, values, dst_offset=target.offset, is_blocking=blocking
            )
            if not blocking:
                self.track(event)

    def download(self, source: Pointer, values: NDArray[np.uint8]) -> None:
        with self.reporting(f"downloading {values.size:,} bytes"):
            self.cl.enqueue_copy(self.queue, values, source.buffer, src_offset=source.offset)

    def flush(self) -> None:
        with self.reporting("starting the queue"):
            self.queue.flush()

    def sync(self) -> None:
        with self.reporting("running the queue"):
            self.queue.finish()
        self._in_flight.clear()

    def compile(self, source: Source) -> Module:
        module, put_off = OpenCLModule(self, source), _put_off.get()
        # On PoCL, groups of one lane fit any kernel, so nothing needs to be known of it yet.
        if put_off is None or not (self.is_pocl and source.is_ours and source.lanes == 1):
            module.build()
        elif not module.load():
            put_off.append(module)
        return module

    @contextmanager
    def building_together(self) -> Iterator[None]:
        modules: list[OpenCLModule] = []
        token = _put_off.set(modules)
        try:
            yield
        finally:
            _put_off.reset(token)
        sources = [module.source for module in modules if not module.is_built]
        share = _PROGRAMS_PER_CHILD_ONCE_COMPILING if self.has_compiled else _PROGRAMS_PER_CHILD
        children = min(len(sources) // share, self.traits.compute_units, _MAX_CHILDREN)
        if children > 1 and cache.is_writable():
            build_pool.fill_cache(self._address, sources, children)
        for module in modules:
            module.build()

    def series(self, launches: Sequence[Callable[[], Any]]) -> Callable[[], None]:
        enqueue, ours = self.cl.enqueue_nd_range_kernel, cast(list[OpenCLLaunch], launches)

        def launch_all() -> None:
            queue = self.queue
            try:
                for launch in ours:
                    event = enqueue(queue, *launch.request)
                self.track(event, len(ours))  # The queue is in order, so the last speaks for all.
            except self.cl.Error as error:
                raise launch.failure(error) from error

        return launch_all if ours else super().series(())

    def track(self, event: Any, commands: int = 1) -> None:
        """Keep the latest command's event, and with it its host memory, until that is done."""
        self._in_flight += [event] * commands
        while len(self._in_flight) >= _MAX_IN_FLIGHT:
            self._in_flight[_MAX_IN_FLIGHT // 2].wait()
            del self._in_flight[: _MAX_IN_FLIGHT // 2]

    @contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except self.cl.Error as error:
            raise DeviceError(f"{self} failed while {action}: {explained(error)}") from error

    def _drain(self) -> None:
        with suppress(DeviceError):
            self.sync()


def _kind(cl: Any, device: Any) -> str:
    if not device.type & cl.device_type.GPU:
        return "CPU" if device.type & cl.device_type.CPU else "accelerator"
    with suppress(cl.Error):  # Deprecated since OpenCL 2.0, with nothing in its place.
        if device.host_unified_memory:
            return "integrated GPU"
    return "discrete GPU"
