"""Ascending positions in about 2 + log2(size / count) bits each, after Elias and Fano.

The length depends only on `count` and `size`, and every word can be written on its own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.wire.message import Words, words_for
from jarilo.devices import Array, Launch, Program
from jarilo.errors import JariloValueError

# Each group of the decoder counts the marks before its share, so more would repeat too much work.
_MOST_GROUPS = 256


@dataclass(frozen=True)
class EliasFano:
    """The code for `count` distinct positions below `size`. The kernels are in elias_fano.inc."""

    count: int
    size: int

    @cached_property
    def low_bits(self) -> int:
        return (self.size // self.count).bit_length() - 1

    @cached_property
    def bits(self) -> int:
        return self.count * (self.low_bits + 1) + ((self.size - 1) >> self.low_bits)

    def pack(self, positions: NDArray[Any]) -> Words:
        bits = np.zeros(32 * words_for(self.bits), np.uint8)
        lows, marks = bits[: self.count * self.low_bits], bits[self.count * self.low_bits :]
        for bit in range(self.low_bits):
            lows[bit :: self.low_bits] = positions >> bit & 1
        marks[(positions >> self.low_bits) + np.arange(self.count)] = 1
        return np.packbits(bits, bitorder="little").view("<u4")

    def unpack(self, words: Words) -> NDArray[Any]:
        bits = np.unpackbits(words.view(np.uint8), bitorder="little")
        lows, marks = bits[: self.count * self.low_bits], bits[self.count * self.low_bits :]
        positions = np.flatnonzero(marks)
        if positions.size == self.count:
            positions = (positions - np.arange(self.count)) << self.low_bits
            for bit in range(self.low_bits):
                positions |= lows[bit :: self.low_bits].astype(np.intp) << bit
            if positions[-1] < self.size and (np.diff(positions) > 0).all():
                return positions
        raise JariloValueError(
            f"the message is malformed: it lacks {self.count:,} rising positions "
            f"below {self.size:,}"
        )

    def plan_pack(self, program: Program, positions: Array, string: Array) -> Launch:
        arguments = positions, self.count, self.low_bits, string, string.size
        groups = program.groups_for(string.size, cost=16)
        return program.plan("pack_positions", *arguments, groups=groups)

    def plan_unpack(self, program: Program, string: Array, positions: Array) -> Launch:
        arguments = string, string.size, self.count, self.low_bits, self.size, positions
        marks = words_for(self.bits - self.count * self.low_bits)
        groups = min(program.groups_for(marks, cost=32), _MOST_GROUPS)
        return program.plan("unpack_positions", *arguments, groups=groups)
