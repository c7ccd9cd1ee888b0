"""What the stages that round values to codes share, quantize.cl above all."""

from abc import abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo.compression.slots.segments import Replaced, Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage
from jarilo.devices import Array, KernelDevice, Launch, Program
from jarilo.errors import JariloTypeError

CODES = "quantized_values"


class Scheme(IntEnum):
    """How the kernels turn a value into a code."""

    NEAREST = 0
    UNIFORM = 1
    SUBTRACTIVE = 2
    DITHER = 3
    NATURAL_DITHER = 4
    SIGN = 5
    SHORT_FLOAT = 6
    NATURAL = 7
    WHOLE = 8


class Grid(NamedTuple):
    """A stage in its slot, as the kernels are told it.

    `sides` holds what is sent beside the codes. By default that is one value for each segment.
    """

    scheme: Scheme
    levels: int
    bits: int
    sides: Array | None = None
    channels: Sequence[tuple[int, int]] = ()  # of each segment: its first side, and its channels
    key: str = CODES


class Quantizer(Stage):
    """A stage that measures each segment, and then gives each of its values a code."""

    any_length = can_replace = True
    compressible_tensors_keys: ClassVar[tuple[str, ...]] = (CODES,)
    decode_needs_input_shape = False

    @abstractmethod
    def _grid(self, slot: Slot) -> Grid: ...

    def _plan_measure(self, program: Program, slot: Slot, source: Segments) -> list[Launch]:
        """Fill the grid's sides."""
        return []

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        program, grid = _program(slot), self._grid(slot)
        values = source.table, source.chunks, source.buffer
        return [
            *self._plan_measure(program, slot, source),
            program.plan("quantize", *_arguments(slot, grid), *values, groups=source.chunk_count),
        ]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        program, codes = _program(slot), _arguments(slot, self._grid(slot))
        launches: list[Launch] = []
        for index in range(0, len(targets), 2):
            first = targets[index].values
            pair = [*targets[index : index + 2], Target(first, weight=0)][:2]
            sums = [part for into, weight in pair for part in (into.chunks, into.buffer, weight)]
            arguments = *codes, first.table, isinstance(pair[0], Replaced), *sums
            launches.append(program.plan("dequantize", *arguments, groups=first.chunk_count))
        return launches


def _program(slot: Slot) -> Program:
    """A value's operations form a long chain, so a CPU works on two of its vectors at once."""
    assert isinstance(slot.device, KernelDevice)
    vector = slot.device.traits.vector(slot.dtype)
    return slot.program("quantize", {"VECTOR": 1 if vector == 1 else min(2 * vector, 16)})


def _arguments(slot: Slot, grid: Grid) -> tuple[Any, ...]:
    channels = grid.channels or [(segment, 1) for segment in range(len(slot.sizes))]
    rounding = int(grid.scheme), grid.levels, grid.bits
    sides = grid.sides, Array(np.array(channels, np.int32))
    return slot.message, slot.first_block, *rounding, *sides, *slot.codes(grid.key)


# On numpy


def as_real(x: ArrayLike) -> NDArray[Any]:
    """In the type that quantizers compute in: float16 has too few digits for their codes."""
    values = np.asarray(x)
    if values.dtype.kind != "f":
        raise JariloTypeError(f"a quantizer takes floats, not {values.dtype}")
    return values.astype(np.float32 if values.itemsize <= 4 else np.float64, copy=False)


def as_whole(codes: NDArray[Any]) -> NDArray[np.int32]:
    return np.asarray(codes).astype(np.int32)


def signed_codes(levels: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
    """The magnitudes' levels, with the sign in the lowest bit. Level 0 has no sign."""
    return np.asarray(2 * levels + ((x < 0) & (levels > 0)), x.dtype)


def with_signs(sizes: NDArray[Any], sign_bits: NDArray[Any]) -> NDArray[Any]:
    return np.where(sign_bits & 1, -sizes, sizes)
