"""Guard: whether a step is finite, and the rules' arithmetic, which happens only if it is."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.slots.segments import Segments
from jarilo.compression.wire.message import is_void
from jarilo.devices import Array, Device, KernelDevice, Launch, Program

Rates = float | Sequence[float]  # one for all, or one for each segment


class Guard:
    """A flag on the device, which a value that is not finite raises.

    Methods that return a Launch only plan. Their Segments hold tensors of the same sizes.
    This class is numpy's, and the reference for the kernels.
    """

    def __init__(self) -> None:
        self._faults = Array.zeros(1, np.uint32)

    def has_fault(self) -> bool:
        """This waits for the device."""
        return bool(self._faults.numpy()[0])

    def raise_fault(self) -> None:
        """Raise the flag at once."""
        self._faults.assign(1)

    def clear(self) -> Launch:
        return lambda: self._faults.mem.fill(0)

    def check_void(self, message: Array) -> Launch:
        """A void message is a fault."""
        return lambda: self.raise_fault() if is_void(message.mem) else None

    def check(self, values: Segments, rates: Rates = 1, base: Segments | None = None) -> Launch:
        """It is a fault if base + rates x values is not finite."""
        factors = _by_tensor(values, rates)

        @np.errstate(over="ignore", invalid="ignore")
        def launch() -> None:
            if not all(np.isfinite(part).all() for part in _sums(values, factors, base)):
                self.raise_fault()

        return launch

    def add(self, into: Segments, values: Segments, room: float) -> Launch:
        """Add, and check `room` times the sum, in one pass. After a fault, `into` is undefined."""
        adding, checking = self.put(into, values, base=into), self.check(into, room)

        def launch() -> None:
            adding()
            checking()

        return launch

    def put(
        self, into: Segments, values: Segments, rates: Rates = 1, base: Segments | None = None
    ) -> Launch:
        """Store base + rates x values, unless there is a fault."""
        factors = _by_tensor(values, rates)

        @np.errstate(over="ignore", invalid="ignore")
        def launch() -> None:
            if not self._faults.mem[0]:
                for tensor, part in zip(into.tensors, _sums(values, factors, base), strict=True):
                    tensor.mem[...] = part

        return launch

    def spoil(self, values: Segments) -> Launch:
        """Make all values NaN if there is a fault."""

        def launch() -> None:
            for tensor in values.tensors if self._faults.mem[0] else ():
                tensor.mem[...] = np.nan

        return launch


class _KernelGuard(Guard):
    def __init__(self, device: KernelDevice, dtype: np.dtype[Any]) -> None:
        super().__init__()
        self._plan = Program(device, "guard", dtype=dtype).plan

    def clear(self) -> Launch:
        return self._plan("clear_faults", self._faults, groups=1)

    def check_void(self, message: Array) -> Launch:
        return self._plan("check_void", self._faults, message, groups=1)

    def check(self, values: Segments, rates: Rates = 1, base: Segments | None = None) -> Launch:
        terms = _terms(values, rates, base)
        return self._plan("check_sum", self._faults, *terms, groups=values.chunk_count)

    def add(self, into: Segments, values: Segments, room: float) -> Launch:
        arguments = into.buffer, into.chunks, values.buffer, values.chunks, room
        return self._plan("add_checked", self._faults, *arguments, groups=values.chunk_count)

    def put(
        self, into: Segments, values: Segments, rates: Rates = 1, base: Segments | None = None
    ) -> Launch:
        arguments = into.buffer, into.chunks, *_terms(values, rates, base)
        return self._plan("put_sum", self._faults, *arguments, groups=values.chunk_count)

    def spoil(self, values: Segments) -> Launch:
        arguments = self._faults, values.buffer, values.chunks
        return self._plan("spoil_values", *arguments, groups=values.chunk_count)


def open_guard(device: Device, dtype: np.dtype[Any]) -> Guard:
    return _KernelGuard(device, dtype) if isinstance(device, KernelDevice) else Guard()


def _terms(values: Segments, rates: Rates, base: Segments | None) -> tuple[Any, ...]:
    factors, other = Array(np.full(len(values.sizes), rates, values.dtype)), base or values
    return values.buffer, values.chunks, factors, other.buffer, other.chunks, base is not None


def _by_tensor(values: Segments, rates: Rates) -> NDArray[Any]:
    return np.full(len(values.tensors), rates, values.dtype)


def _sums(values: Segments, factors: NDArray[Any], base: Segments | None) -> Iterator[Any]:
    for index, tensor in enumerate(values.tensors):
        term = tensor.mem if factors[index] == 1 else factors[index] * tensor.mem
        yield term if base is None else base.tensors[index].mem + term
