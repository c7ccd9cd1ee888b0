"""The device's time for some launches, with as little of Python's as can be."""

import time
from collections.abc import Sequence

from jarilo.devices import Device, Kernel, Launch
from jarilo.devices.cuda import CUDADevice
from jarilo.devices.cuda.stream import MAX_PENDING

BATCH_SECONDS = 0.02
MAX_REPEATS = 100


def seconds_for(launches: Sequence[Launch], device: Device, rounds: int) -> float:
    """The time of one pass through `launches`, in the best of `rounds` batches of many passes."""
    _batch(launches, device, 1)
    wanted = int(BATCH_SECONDS / _batch(launches, device, 1))
    repeats = max(min(wanted, MAX_REPEATS, (MAX_PENDING - 1) // len(launches)), 1)
    # CUDA sends a new batch launch by launch, and captures it when it comes again.
    for _ in range(2 if _replays(device) else 0):
        _batch(launches, device, repeats)
    return min(_batch(launches, device, repeats) for _ in range(rounds)) / repeats


def seconds_in_turns(work: Sequence[Sequence[Launch]], device: Device, rounds: int) -> list[float]:
    """`seconds_for` each of several, in turns, so that a slow spell of the machine falls on all."""
    turns = [[seconds_for(launches, device, 1) for launches in work] for _ in range(rounds)]
    return [min(times) for times in zip(*turns, strict=True)]


def name_of(launch: Launch) -> str:
    if isinstance(launch, Kernel):
        return f"{launch.program.source.title}: {launch.name}"
    return "cuBLAS"


def _batch(launches: Sequence[Launch], device: Device, repeats: int) -> float:
    device.sync()
    started = time.perf_counter()
    for launch in [*launches] * repeats:
        launch()
    if _replays(device):
        started = time.perf_counter()  # Nothing has gone to the GPU yet: it goes as one graph.
    device.sync()
    return time.perf_counter() - started


def _replays(device: Device) -> bool:
    return isinstance(device, CUDADevice) and device.stream.replay
