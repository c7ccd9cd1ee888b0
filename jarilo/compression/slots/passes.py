"""The passes around a codec's stages, on numpy and as kernels (message.cl)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jarilo.compression.arithmetic import by_peak, scaled
from jarilo.compression.slots.segments import Replaced, Segments, Target
from jarilo.compression.wire import message as wire
from jarilo.devices import Array, KernelDevice, Launch, Program


def _quietly(launch: Launch) -> Launch:
    return np.errstate(over="ignore", invalid="ignore")(launch)


class Extent(NamedTuple):
    """Of a message, without the tail that varies."""

    header_words: int
    words: int
    payload_bits: int


class Passes:
    """Each method plans. A message is void if a value that it should carry was not finite.

    This class is numpy's, and the reference for the kernels.
    """

    def __init__(self, message: Array, extent: Extent) -> None:
        self.message, self._extent = message, extent

    def begin(self, sent: Array) -> list[Launch]:
        """Start a message that is not void, and count it."""

        def launch() -> None:
            words = self.message.mem
            words[wire.FORMAT_WORD] &= ~np.uint32(wire.VOID_FLAG | wire.SHRUNK_FLAG)
            words[wire.LENGTH_WORD], words[wire.STEP_WORD] = self._extent.words, sent.mem[0] % 2**32
            sent.mem[:] += (1, 4 * self._extent.words, self._extent.payload_bits)

        return [launch]

    def inspect(self, values: Segments, plus: Array | None = None) -> list[Launch]:
        """Make the message void unless `values` plus the flat `plus` are finite."""

        def launch() -> None:
            sums = [x.mem for x in values.tensors] if plus is None else [values.numpy() + plus.mem]
            if not all(np.isfinite(part).all() for part in sums):
                self.message.mem[wire.FORMAT_WORD] |= wire.VOID_FLAG

        return [_quietly(launch)]

    def seal(self) -> list[Launch]:
        """Write the checksum. A void message loses its payload."""

        def launch() -> None:
            words = self.message.mem[: self._extent.words]
            if wire.is_void(self.message.mem):
                words[self._extent.header_words :] = 0
            words[wire.CHECKSUM_WORD] = wire.checksum(words)

        return [launch]

    def clear(self, values: Segments, saving_to: Array | None = None) -> list[Launch]:
        """Add `values` to the flat `saving_to`, and zero them. If void, only make them NaN."""

        def launch() -> None:
            if saving_to is not None and not wire.is_void(self.message.mem):
                saving_to.mem[:] += values.numpy()
            for tensor in values.tensors:
                tensor.mem[...] = np.nan if wire.is_void(self.message.mem) else 0

        return [launch]

    def join(self, source: Segments, flat: Segments) -> list[Launch]:
        """Copy `source` to segments without gaps."""
        return [lambda: flat.assign(source.numpy())]

    def add(
        self, flat: Segments, targets: Sequence[Target], gains: Segments | None = None
    ) -> list[Launch]:
        """Decode segments without gaps, each times its gain. A target may be `Replaced`."""

        def launch() -> None:
            if not wire.is_void(self.message.mem):
                terms = flat.numpy()
                if gains is not None:
                    terms = scaled(terms, np.repeat(gains.numpy(), flat.sizes))
                for values, weight in targets:
                    values.add(weight * terms)

        clearing = self.clear(targets[0].values) if isinstance(targets[0], Replaced) else []
        return [*clearing, _quietly(launch)]

    def shorten(self, whole: Segments, counts: Array) -> tuple[Segments, list[Launch]]:
        """The first `counts` values of each segment, and the launches that update their tables."""
        short = Segments(whole.tensors, whole.device)
        short.counts = counts
        return short, []

    def widen(self, counts: Array, whole: Segments, block: int, widened: Array) -> list[Launch]:
        """How much of `whole` is in use, if `counts` values were mixed by a stage of this reach."""

        def launch() -> None:
            ends, sizes = counts.mem + -counts.mem % block, np.array(whole.sizes)
            widened.mem[:] = np.where(ends > np.maximum(sizes - block, 0), sizes, ends)

        return [launch]

    def fit(self, source: Segments, flat: Segments, gains: Segments) -> list[Launch]:
        """For each segment, the gain that brings `flat` nearest to `source`."""

        def launch() -> None:
            for x, whole, gain in zip(source.parts(), flat.parts(), gains.tensors, strict=True):
                peak, y = by_peak(whole[: x.size])
                gain.mem[:] = (x / np.float64(peak)) @ y / np.square(y).sum() if peak else 0
                np.nan_to_num(gain.mem, copy=False)

        return [_quietly(launch)]


class KernelPasses(Passes):
    def __init__(
        self, message: Array, extent: Extent, device: KernelDevice, dtype: np.dtype[Any]
    ) -> None:
        super().__init__(message, extent)
        self._program = Program(device, "message", dtype=dtype)
        self._plan = self._program.plan

    def begin(self, sent: Array) -> list[Launch]:
        counts = self._extent.words, self._extent.payload_bits
        return [self._plan("open_message", self.message, *counts, sent, groups=1)]

    def inspect(self, values: Segments, plus: Array | None = None) -> list[Launch]:
        arguments = self.message, values.buffer, values.chunks, plus, plus is not None
        return [self._plan("inspect", *arguments, groups=values.chunk_count)]

    def seal(self) -> list[Launch]:
        groups = self._program.groups_for(self._extent.words)
        shares = Array.zeros(groups, np.uint32)
        extent = self._extent.header_words, self._extent.words
        return [
            self._plan("hash_message", self.message, *extent, shares, groups=groups),
            self._plan("seal_message", self.message, shares, groups, groups=1),
        ]

    def clear(self, values: Segments, saving_to: Array | None = None) -> list[Launch]:
        arguments = self.message, values.buffer, values.chunks, saving_to, saving_to is not None
        return [self._plan("clear_values", *arguments, groups=values.chunk_count)]

    def join(self, source: Segments, flat: Segments) -> list[Launch]:
        arguments = source.buffer, source.chunks, flat.buffer
        return [self._plan("join_values", *arguments, groups=source.chunk_count)]

    def add(
        self, flat: Segments, targets: Sequence[Target], gains: Segments | None = None
    ) -> list[Launch]:
        terms = self.message, flat.buffer, gains and gains.buffer, gains is not None
        launches: list[Launch] = []
        for target in targets:
            into, weight = target
            sums = isinstance(target, Replaced), weight, into.buffer, into.chunks
            launches.append(self._plan("add_values", *terms, *sums, groups=into.chunk_count))
        return launches

    def shorten(self, whole: Segments, counts: Array) -> tuple[Segments, list[Launch]]:
        short, _ = super().shorten(whole, counts)
        tables = whole.table, whole.chunks, short.table, short.chunks
        return short, [self._plan("shorten_tables", counts, *tables, groups=len(whole.sizes))]

    def widen(self, counts: Array, whole: Segments, block: int, widened: Array) -> list[Launch]:
        arguments = counts, whole.table, len(whole.sizes), block, widened
        return [self._plan("widen_counts", *arguments, groups=1)]

    def fit(self, source: Segments, flat: Segments, gains: Segments) -> list[Launch]:
        sums = Array.zeros((source.chunk_count, 3), source.dtype)
        arguments = source.buffer, source.chunks, flat.buffer, sums
        return [
            self._plan("multiply_chunks", *arguments, groups=source.chunk_count),
            self._plan("fit_gains", source.table, sums, gains.buffer, groups=len(source.sizes)),
        ]
