"""OpenCLQueue: a device's memory and its queue, which programs work through."""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices.device import KernelDevice, Pointer
from jarilo.devices.opencl.runtime import explained
from jarilo.errors import DeviceError

# The host waits when it is this many commands ahead, so that progress and Ctrl-C stay prompt.
_MAX_IN_FLIGHT = 512
# Larger uploads block, so that their host copies are not kept waiting in the queue.
_MAX_QUEUED_UPLOAD = 1 << 20
_QUEUE_ROW = 32  # as in affinity.cl


class OpenCLQueue(KernelDevice):
    is_pocl = has_compiled = False

    def __init__(self, cl: Any, handle: Any) -> None:
        super().__init__()
        self.cl, self.handle, self.name = cl, handle, handle.name.strip()
        self.driver = f"{handle.version}; {handle.driver_version}; {handle.platform.version}"
        with self.reporting("opening the device"):
            self.context = cl.Context([handle])
            self.queue = cl.CommandQueue(self.context)
        self._in_flight: list[Any] = []
        # A runtime's threads may crash if the process ends under them.
        atexit.register(self._drain)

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
