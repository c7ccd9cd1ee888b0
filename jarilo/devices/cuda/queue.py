"""CUDAQueue: a GPU's memory and its queue, which programs and cuBLAS work through."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices.cuda.driver import Context, DriverError
from jarilo.devices.cuda.stream import Command, Stream
from jarilo.devices.device import KernelDevice, Pointer
from jarilo.errors import DeviceError


class _Buffer:
    """Device memory. Python may drop it on any thread, and in the middle of a capture, where
    freeing is forbidden. So it only joins the `garbage`, which the device frees when it can."""

    def __init__(self, allocation: Any, garbage: list[Any]) -> None:
        self.address = int(allocation)
        self._allocation, self._garbage = allocation, garbage

    def __del__(self) -> None:
        self._garbage.append(self._allocation)


class CUDAQueue(KernelDevice):
    def __init__(self, context: Context, *, replay: bool) -> None:
        super().__init__()
        self.context, self._garbage = context, list[Any]()
        with self.working("opening the device"):
            self.stream = Stream(context, replay=replay)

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

    @contextmanager
    def working(self, action: str) -> Iterator[Context]:
        """The context, current on this thread and for it alone. Errors name the `action`."""
        try:
            with self.context.current():
                yield self.context
        except DeviceError as error:
            raise DeviceError(f"{self} failed while {action}: {error}") from error

    def _finish(self) -> None:
        """Wait for the GPU, and free what has been dropped. No pending launch can use that."""
        self.context.synchronize()
        while self._garbage:
            self.context.free(self._garbage.pop())
