"""The most that a device can do: multiply-adds in registers, and a copy through memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jarilo.devices import Array, Device, KernelDevice, Launch, Program
from jarilo.profiling.figures import Peaks
from jarilo.profiling.timing import seconds_for

# A task grows until it takes this long, beside which a launch costs nothing.
LONG_SECONDS = 0.004
LARGEST_COPY = 1 << 28
_ROUNDS = 5

# From a size: a launch, and the operations that it makes or the bytes that it moves.
Task = Callable[[int], tuple[Launch, int]]


def measure(device: Device, dtype: DTypeLike) -> Peaks:
    """On numpy, the peaks are those of its BLAS and of its own copy."""
    kind = np.dtype(dtype)
    arithmetic: Task = partial(_blas, kind)
    copy: Task = partial(_host_copy, kind)
    largest = LARGEST_COPY
    if isinstance(device, KernelDevice):
        program = build(device, kind)
        arithmetic, copy = partial(_multiply_adds, program), partial(_copy, program)
        largest = min(largest, device.traits.max_allocation // 8)
    return Peaks(
        gflops=_rate(arithmetic, device, 1 << 4, 1 << 24),
        gb_per_second=_rate(copy, device, min(1 << 18, largest), largest),
    )


def build(device: KernelDevice, dtype: DTypeLike) -> Program:
    return Program(device, "peaks", {"CHAINS": chains(device)}, dtype)


def _rate(task: Task, device: Device, size: int, largest: int) -> float:
    """In thousands of millions a second."""
    while True:
        launch, amount = task(size)
        # The best of two, or a slow spell would end the growth too soon.
        if 4 * size > largest or seconds_for([launch], device, 2) >= LONG_SECONDS:
            return amount / seconds_for([launch], device, _ROUNDS) / 1e9
        size *= 4


def chains(device: KernelDevice) -> int:
    """Enough independent sums to hide the latency, and few enough to stay in registers."""
    return 3 * device.traits.vector_registers // 4 if device.traits.kernel_shape == "cpu" else 8


def _multiply_adds(program: Program, steps: int) -> tuple[Launch, int]:
    groups = 32 * program.device.traits.compute_units
    sums = Array.zeros(groups * program.lanes * program.vector, program.dtype)
    launch = program.plan("multiply_add", sums, 0.5, 1.0, steps, groups=groups)
    return launch, 2 * sums.size * chains(program.device) * steps


def _copy(program: Program, nbytes: int) -> tuple[Launch, int]:
    count = nbytes // program.dtype.itemsize
    source, target = Array(np.ones(count, program.dtype)), Array.zeros(count, program.dtype)
    return program.plan("copy", source, target, count, groups=program.groups_for(count)), 2 * nbytes


def _blas(dtype: np.dtype[Any], size: int) -> tuple[Launch, int]:
    side = 16 * round(size ** (1 / 3))
    a, b, out = np.ones((3, side, side), dtype)
    return partial(np.matmul, a, b, out=out), 2 * side**3


def _host_copy(dtype: np.dtype[Any], nbytes: int) -> tuple[Launch, int]:
    source, target = np.ones((2, nbytes // dtype.itemsize), dtype)
    return partial(np.copyto, target, source), 2 * nbytes
