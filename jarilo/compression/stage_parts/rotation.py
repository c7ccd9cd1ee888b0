"""Rotation: the launches of a randomized Hadamard transform (hadamard.cl)."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage_parts.places import Placed, in_pairs, placed
from jarilo.compression.stage_parts.walsh import PAGE
from jarilo.devices import Array, Launch

_RADIX = 8
_NO_SIGNS = -1
_PLAINLY, _WATCHING, _AGAIN = range(3)  # as in the kernels


def first_tail_sign(size: int) -> int:
    """Where the signs of the block that overlaps begin in the stream."""
    return size + -size % PAGE


class _Page(NamedTuple):
    """A group's work. The struct of this name says what the fields mean."""

    segment: int
    start: int
    length: int
    unpadded: int
    block: int = 1
    within: int = 0
    first_sign: int = _NO_SIGNS


class Rotation:
    """Rotates each of a slot's segments in blocks of a length of its own, a power of two.

    A segment that is shorter than its block is padded. Where whole blocks leave values over, the
    last `block` values of the result are rotated once more, as the `tail`. If it `shrinks`, it
    raises and reads that flag of the message.
    """

    def __init__(self, slot: Slot, blocks: Sequence[int], *, shrinks: bool) -> None:
        self._slot, self._program = slot, slot.program("hadamard")
        self._shrinks = shrinks
        self._body: list[_Page] = []
        self._tail: list[_Page] = []
        # Where the part of each segment begins that takes more than one launch to rotate.
        self._staged_from = list(slot.sizes)
        for segment, (size, block) in enumerate(zip(slot.sizes, blocks, strict=True)):
            if not size:
                continue
            whole = max(size - size % block, block)
            self._body += _pages(segment, 0, whole, size, block, 0)
            if whole < size:
                self._body += _pages(segment, whole, size, size, 1, _NO_SIGNS)
                self._tail += _pages(
                    segment, size - block, size, size, block, first_tail_sign(size)
                )
                self._staged_from[segment] = (size - block) // PAGE * PAGE
            if block > PAGE:
                self._staged_from[segment] = 0
        self._ends = [
            max(size, b) if size else 0 for size, b in zip(slot.sizes, blocks, strict=True)
        ]

    def forward(self, source: Segments, rotated: Segments) -> list[Launch]:
        given, into = placed(source), placed(rotated)
        # To look for huge values first would cost a pass, and a second try nearly always nothing.
        tries = (_WATCHING, _AGAIN) if self._shrinks else (_PLAINLY,)
        return [
            *(
                x
                for how in tries
                for x in self._plan("rotate_pages", self._body, *given, *into, how)
            ),
            *self._cross(self._body, into),
            *self._plan("rotate_pages", self._tail, *into, *into, _PLAINLY),
            *self._cross(self._tail, into),
        ]

    def backward(
        self, rotated: Segments, targets: Sequence[Target], *, may_spoil: bool = False
    ) -> list[Launch]:
        """Add to the targets. It works on a copy of what it changes, unless it `may_spoil`."""
        given, launches = placed(rotated), list[Launch]()
        direct = [page for page in self._body if page.start < self._staged_from[page.segment]]
        staged = [page for page in self._body if page.start >= self._staged_from[page.segment]]
        work = given if may_spoil else self._scratch
        if not may_spoil:
            copies = [_Page(page.segment, page.start, page.length, page.length) for page in staged]
            launches += self._plan("rotate_pages", copies, *given, *work, _PLAINLY)
        launches += self._cross(self._tail, work)
        launches += self._plan("unrotate_in_place", self._tail, *work)
        launches += self._cross(staged, work)
        for pair in in_pairs(targets):
            launches += self._plan("unrotate_pages", direct, *given, *pair, self._shrinks)
            launches += self._plan("unrotate_pages", staged, *work, *pair, self._shrinks)
        return launches

    @cached_property
    def _scratch(self) -> Placed:
        """Room for the staged parts alone, so a segment may seem to start before the buffer."""
        lengths = [
            end - start if start < size else 0
            for start, size, end in zip(
                self._staged_from, self._slot.sizes, self._ends, strict=True
            )
        ]
        *places, total = accumulate(lengths, initial=0)
        starts = np.subtract(places, self._staged_from).astype(np.int32)
        return Array.zeros(total, self._slot.dtype), Array(starts)

    def _cross(self, pages: list[_Page], values: Placed) -> list[Launch]:
        """The butterflies whose two values lie in different pages."""
        launches, stride = list[Launch](), PAGE
        while pages := [page for page in pages if page.block > stride]:
            table = Array(np.array(pages, np.int32))
            launches.append(
                self._program.plan("cross_pages", table, stride, *values, groups=len(pages))
            )
            stride *= _RADIX
        return launches

    def _plan(self, kernel: str, pages: list[_Page], *arguments: Any) -> list[Launch]:
        if not pages:
            return []
        common = self._slot.message, self._slot.first_block, Array(np.array(pages, np.int32))
        return [self._program.plan(kernel, *common, *arguments, groups=len(pages))]


def _pages(
    segment: int, begin: int, end: int, size: int, block: int, first_sign: int
) -> Iterator[_Page]:
    for offset in range(0, end - begin, PAGE):
        start = begin + offset
        length = min(end - start, PAGE)
        sign = _NO_SIGNS if first_sign == _NO_SIGNS else first_sign + offset
        unpadded = min(max(size - start, 0), length)
        yield _Page(segment, start, length, unpadded, block, offset % block, sign)
