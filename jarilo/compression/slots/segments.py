"""Segments: the tensors that a stage works on, and the tables by which kernels find them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.wire.sizes import Sizes, spans
from jarilo.devices import Array, Device, KernelDevice
from jarilo.devices.chunks import chunks_of

_LEAST_CHUNK = 4096
# By kernel shape. The largest GPUs run about a thousand groups at once.
_MOST_CHUNKS = {"cpu": 512, "gpu": 2048}


class Segments:
    """Tensors of one type, each a segment of its own, or all one segment if they are `joined`.

    A value's position counts the values before it, and so ignores any gaps between the tensors.
    A chunk starts a multiple of 4,096 values into its tensor.
    Kernels take lengths from the tables, whose rows are the structs of codec.inc.
    The tables need all tensors to lie in one buffer.
    """

    def __init__(self, tensors: Sequence[Array], device: Device, *, joined: bool = False) -> None:
        self.tensors, self.device, self.joined = list(tensors), device, joined
        self.dtype = self.tensors[0].dtype
        self.counts: Array | None = None  # how many values of each segment are in use, if not all
        self._spans = spans([tensor.size for tensor in tensors])
        self.size = self._spans[-1].stop
        self.shapes = ((self.size,),) if joined else tuple(tensor.shape for tensor in tensors)
        self.sizes: Sizes = tuple(map(math.prod, self.shapes))

    @classmethod
    def within(cls, flat: Array, sizes: Sizes, device: Device) -> Segments:
        """Segments that lie end to end in `flat`."""
        parts = [flat.view(span.start, (span.stop - span.start,)) for span in spans(sizes)]
        return cls(parts, device)

    @classmethod
    def zeros(cls, sizes: Sizes, dtype: np.dtype[Any], device: Device) -> Segments:
        return cls.within(Array.zeros(sum(sizes), dtype), sizes, device)

    @property
    def has_seams(self) -> bool:
        """Whether a segment is made of several tensors."""
        return self.joined and len(self.tensors) > 1

    def twin(self, flat: Array) -> Segments:
        """The same tensors and segments, end to end in `flat`."""
        parts = [
            flat.view(span.start, tensor.shape)
            for span, tensor in zip(self._spans, self.tensors, strict=True)
        ]
        return Segments(parts, self.device, joined=self.joined)

    # On the host

    def numpy(self) -> NDArray[Any]:
        """A copy of all values, by position."""
        return np.concatenate([tensor.mem.ravel() for tensor in self.tensors])

    def parts(self) -> list[NDArray[Any]]:
        """Each segment's values, flat, to read only."""
        parts = [self.numpy()] if self.joined else [tensor.mem.ravel() for tensor in self.tensors]
        if self.counts is None:
            return parts
        return [part[:count] for part, count in zip(parts, self.counts.numpy(), strict=True)]

    def add(self, values: NDArray[Any]) -> None:
        for span, tensor in zip(self._spans, self.tensors, strict=True):
            tensor.mem[...] += values[span].reshape(tensor.shape)

    def assign(self, values: NDArray[Any]) -> None:
        for span, tensor in zip(self._spans, self.tensors, strict=True):
            tensor.mem[...] = values[span].reshape(tensor.shape)

    # For kernels

    @cached_property
    def buffer(self) -> Array:
        """What places index, up to the buffer's end. Without gaps, a place is a position."""
        assert all(tensor.storage is self.tensors[0].storage for tensor in self.tensors)
        whole, start = self.tensors[0].whole_buffer(), self._start // self.dtype.itemsize
        return whole.view(start, (whole.size - start,))

    @cached_property
    def table(self) -> Array:
        """A row for each segment: position, length, first chunk, end chunk."""
        edges = np.searchsorted(self._chunk_rows[:, 3], np.arange(len(self.sizes) + 1))
        starts = [span.start for span in spans(self.sizes)]
        return Array(np.stack([starts, self.sizes, edges[:-1], edges[1:]], axis=1).astype(np.int32))

    @cached_property
    def chunks(self) -> Array:
        """A row for each group's work: position, length, place, segment."""
        return Array(self._chunk_rows)

    @property
    def chunk_count(self) -> int:
        return len(self._chunk_rows)

    @cached_property
    def runs(self) -> tuple[Array, int]:
        """The arguments of `place_of`: the position and place after each gap, and their count."""
        position, place = self._chunk_rows[:, 0], self._chunk_rows[:, 2]
        follows_gap = np.append(True, np.diff(place - position) != 0)
        rows = np.stack([position, place], axis=1)[follows_gap]
        return Array(rows), len(rows)

    @cached_property
    def _start(self) -> int:
        return min(tensor.offset for tensor in self.tensors)

    @cached_property
    def _chunk_rows(self) -> NDArray[np.int32]:
        assert isinstance(self.device, KernelDevice)
        traits = self.device.traits
        wanted = min(32 * traits.compute_units, _MOST_CHUNKS[traits.kernel_shape])
        length = _LEAST_CHUNK * max(self.size // (wanted * _LEAST_CHUNK), 1)
        places = [(tensor.offset - self._start) // self.dtype.itemsize for tensor in self.tensors]
        rows = [
            (span.start + start, count, place + start, 0 if self.joined else index)
            for index, (span, place) in enumerate(zip(self._spans, places, strict=True))
            for start, count in chunks_of(span.stop - span.start, length)
        ]
        return np.array(rows or [(0, 0, 0, 0)], np.int32)  # A launch needs at least one group.


class Target(NamedTuple):
    """Values to which a decoder adds `weight` times its result."""

    values: Segments
    weight: float = 1.0


class Replaced(Target):
    """Values that become just that, or NaN for a void message. Only a first target may be one."""
