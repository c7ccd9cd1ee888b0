"""When each launch began and ended, by the device's own clock."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from jarilo.devices import Device

if TYPE_CHECKING:
    from jarilo.devices.cuda import CUDADevice
    from jarilo.devices.opencl.device import OpenCLDevice

Span = tuple[float, float]  # a start and an end, in the seconds of time.perf_counter


class Clock:
    """That of a device without kernels."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Launches may be timed within."""
        yield

    def time(self, launch: Callable[[], Any]) -> None:
        """Make a launch that the device's watcher has been handed."""
        raise NotImplementedError

    def read(self) -> list[Span]:
        """Wait for the device. A span for each launch since the last reading."""
        return []


def clock_of(device: Device) -> Clock:
    if device.backend == "ocl":
        return _OpenCLClock(cast("OpenCLDevice", device))
    return _CUDAClock(cast("CUDADevice", device)) if device.backend == "cuda" else Clock()


class _OpenCLClock(Clock):
    """Events have times only on a queue that is made for that, and may be slower for it."""

    def __init__(self, device: OpenCLDevice) -> None:
        self._device, self._origin = device, 0.0
        self._events: list[Any] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        device, usual = self._device, self._device.queue
        device.sync()
        with device.reporting("making a queue for profiling"):
            timed = device.cl.command_queue_properties.PROFILING_ENABLE
            device.queue = device.cl.CommandQueue(device.context, properties=timed)
        try:
            yield
        finally:
            try:
                device.sync()
            finally:
                device.queue = usual

    def time(self, launch: Callable[[], Any]) -> None:
        if not self._events:
            self._origin = time.perf_counter()
        self._events.append(launch())

    def read(self) -> list[Span]:
        self._device.sync()
        events, self._events = self._events, []
        if not events:
            return []
        with self._device.reporting("reading the times of its kernels"):
            zero = events[0].profile.queued  # which is the moment of `_origin`
            ticks = [(event.profile.start - zero, event.profile.end - zero) for event in events]
        return [(self._origin + 1e-9 * start, self._origin + 1e-9 * end) for start, end in ticks]


class _CUDAClock(Clock):
    """An event before each launch and one after it. Graphs are off, as they hide the launches."""

    def __init__(self, device: CUDADevice) -> None:
        self._device, self._origin = device, 0.0
        self._events: list[Any] = []
        self._used = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        device, stream = self._device, self._device.stream
        device.sync()
        replay, stream.replay = stream.replay, False
        try:
            yield
        finally:
            try:
                device.sync()
                with device.working("dropping events") as context:
                    while self._events:
                        context.destroy_event(self._events.pop())
            finally:
                stream.replay = replay

    def time(self, launch: Callable[[], Any]) -> None:
        if not self._used:  # The first event ties the GPU's clock to the host's.
            self._mark()
            self._device.sync()
            self._origin = time.perf_counter()
        self._mark()
        launch()
        self._mark()

    def read(self) -> list[Span]:
        self._device.sync()
        events, self._used = self._events[: self._used], 0
        with self._device.working("reading the times of its kernels") as context:
            times = [self._origin + context.seconds_between(events[0], x) for x in events[1:]]
        return list(zip(times[::2], times[1::2], strict=False))  # Ctrl-C may have cut a pair.

    def _mark(self) -> None:
        from jarilo.devices.cuda.stream import Command

        device = self._device
        if self._used == len(self._events):
            with device.working("making an event") as context:
                self._events.append(context.create_event(timed=True))
        record = partial(device.context.record, self._events[self._used])
        device.enqueue(Command("an event", record, None))
        self._used += 1
