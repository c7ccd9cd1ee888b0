"""Sections: how each kind of output lies in a message, for all segments together."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.wire.elias_fano import EliasFano
from jarilo.compression.wire.message import Words, words_for
from jarilo.compression.wire.outputs import Codes, Integers, Output, Positions, Values
from jarilo.compression.wire.sizes import Sizes, spans
from jarilo.errors import JariloTypeError, JariloValueError

Parts = Sequence[NDArray[Any]]  # a flat array for each segment


class Piece(NamedTuple):
    """Words whose trailing zeros need not be sent."""

    start: int
    bits: int

    @property
    def words(self) -> int:
        return words_for(self.bits)


class Section(ABC):
    alignment = 1  # in words

    def __init__(self, outputs: Sequence[Output], inputs: Sizes, dtype: np.dtype[Any]) -> None:
        self.outputs, self.inputs, self.dtype = outputs, inputs, dtype
        self.shapes = tuple(output.dimensions for output in outputs)
        self.sizes: Sizes = tuple(output.size for output in outputs)

    @property
    @abstractmethod
    def bits(self) -> int:
        """Without padding."""

    @property
    def words(self) -> int:
        return words_for(self.bits)

    def pieces(self, start: int) -> list[Piece]:
        """The section, at the word `start`, cut where a segment's unused room may end."""
        return [Piece(start, self.bits)]

    @abstractmethod
    def pack(self, parts: Parts) -> Words: ...

    @abstractmethod
    def unpack(self, words: Words) -> Parts: ...


class ValueSection(Section):
    """The segments' values, end to end."""

    def __init__(self, outputs: Sequence[Output], inputs: Sizes, dtype: np.dtype[Any]) -> None:
        super().__init__(outputs, inputs, dtype)
        self.alignment = dtype.itemsize // 4

    @property
    def bits(self) -> int:
        return sum(self.sizes) * 8 * self.dtype.itemsize

    def pieces(self, start: int) -> list[Piece]:
        return [
            Piece(start + span.start * self.alignment, size * 8 * self.dtype.itemsize)
            for span, size in zip(spans(self.sizes), self.sizes, strict=True)
        ]

    def pack(self, parts: Parts) -> Words:
        return np.concatenate(parts, dtype=self.dtype, casting="unsafe").view(np.uint32)

    def unpack(self, words: Words) -> Parts:
        return [words.view(self.dtype)[span] for span in spans(self.sizes)]


class IntegerSection(ValueSection):
    def __init__(self, outputs: Sequence[Output], inputs: Sizes, dtype: np.dtype[Any]) -> None:
        super().__init__(outputs, inputs, np.dtype(np.int32))


class CodeSection(Section):
    """Each segment starts a word, and its code i takes `width` bits from bit i x `width` on."""

    @cached_property
    def width(self) -> int:
        codes = self.outputs[0]
        assert isinstance(codes, Codes)
        return (self.dtype == np.float64 and codes.double_bits) or codes.bits

    @property
    def bits(self) -> int:
        return sum(self.sizes) * self.width

    @cached_property
    def starts(self) -> list[int]:
        """The first word of each segment, and then the end."""
        return [*accumulate((words_for(size * self.width) for size in self.sizes), initial=0)]

    @property
    def words(self) -> int:
        return self.starts[-1]

    def pieces(self, start: int) -> list[Piece]:
        pairs = zip(self.starts, self.sizes, strict=False)
        return [Piece(start + first, size * self.width) for first, size in pairs]

    def pack(self, parts: Parts) -> Words:
        return np.concatenate([pack_codes(part, self.width) for part in parts])

    def unpack(self, words: Words) -> Parts:
        return [
            unpack_codes(words[start:], self.width, size)
            for start, size in zip(self.starts, self.sizes, strict=False)
        ]


class PositionSection(Section):
    """One list for all segments, so that small tensors cost no padding."""

    @cached_property
    def code(self) -> EliasFano:
        return EliasFano(sum(self.sizes), sum(self.inputs))

    @property
    def bits(self) -> int:
        return self.code.bits if any(self.sizes) else 0

    def pack(self, parts: Parts) -> Words:
        if not all(map(_are_positions, parts, self.inputs)):
            raise JariloValueError("positions must be rising integers within the input")
        if not self.bits:
            return np.zeros(0, np.uint32)
        starts = np.repeat([span.start for span in spans(self.inputs)], self.sizes)
        return self.code.pack(np.concatenate(parts, dtype=np.intp, casting="unsafe") + starts)

    def unpack(self, words: Words) -> Parts:
        positions = self.code.unpack(words) if self.bits else np.zeros(0, np.intp)
        parts = [
            positions[picks] - dense.start
            for picks, dense in zip(spans(self.sizes), spans(self.inputs), strict=True)
        ]
        if not all(map(_are_positions, parts, self.inputs)):
            raise JariloValueError("the message is malformed: a position lies in the wrong tensor")
        return parts


SECTIONS: dict[type[Output], type[Section]] = {
    Values: ValueSection,
    Integers: IntegerSection,
    Codes: CodeSection,
    Positions: PositionSection,
}


def section_for(outputs: Sequence[Output], inputs: Sizes, dtype: np.dtype[Any]) -> Section:
    if type(outputs[0]) not in SECTIONS:
        kinds = ", ".join(kind.__name__ for kind in SECTIONS)
        raise JariloTypeError(f"an output is one of {kinds}, not {outputs[0]!r}")
    if outputs[0].varies and isinstance(outputs[0], Positions):
        raise JariloTypeError("Positions cannot vary in length: use Integers")
    return SECTIONS[type(outputs[0])](outputs, inputs, dtype)


def pack_codes(codes: NDArray[Any], bits: int) -> Words:
    """32 codes fill `bits` words exactly, so they are packed a column of such rows at a time."""
    if codes.size and not (codes.min() >= 0 and int(min(codes.max(), 2**40)) < 2**bits):
        raise JariloValueError(f"codes of {bits} bits lie from 0 to {2**bits - 1}")
    rows = np.zeros((words_for(codes.size), 32), np.uint32)
    rows.ravel()[: codes.size] = codes
    if codes.dtype.kind == "f" and (rows.ravel()[: codes.size] != codes).any():
        raise JariloValueError("codes are whole numbers")
    words = np.zeros((len(rows), bits), np.uint32)
    for column in range(32):
        word, shift = divmod(column * bits, 32)
        words[:, word] |= rows[:, column] << shift
        if shift + bits > 32:
            words[:, word + 1] |= rows[:, column] >> (32 - shift)
    return words.ravel()[: words_for(codes.size * bits)]


def unpack_codes(packed: Words, bits: int, count: int) -> Words:
    words, used = np.zeros((words_for(count), bits), np.uint32), words_for(count * bits)
    words.ravel()[:used] = packed[:used]
    rows = np.empty((len(words), 32), np.uint32)
    for column in range(32):
        word, shift = divmod(column * bits, 32)
        rows[:, column] = words[:, word] >> shift
        if shift + bits > 32:
            rows[:, column] |= words[:, word + 1] << (32 - shift)
    return rows.ravel()[:count] & np.uint32(2**bits - 1)


def _are_positions(part: NDArray[Any], size: int) -> bool:
    return not part.size or (
        part.dtype.kind in "iu"
        and part[0] >= 0
        and part[-1] < size
        and bool((part[1:] > part[:-1]).all())
    )
