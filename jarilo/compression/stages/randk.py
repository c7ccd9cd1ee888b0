"""randk(k): k distinct values of each segment, drawn uniformly and multiplied by size / k.

Both ends derive the positions from the message's seed and step, so none are sent. They are the
first k images of a keyed permutation, which costs time in proportion to k and not to the size.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.arithmetic import scaled
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Tensors
from jarilo.compression.stage_parts.sparse import VALUES, Sparsifier, plan_scatter, scatter
from jarilo.compression.wire.message import Words, scramble
from jarilo.compression.wire.outputs import Output, Values
from jarilo.devices import Array, Launch, Program, Shape

_ROUNDS = 8
_LEAST_BITS = 8  # A Feistel network with narrower halves mixes badly.


class RandK(Sparsifier):
    name, legend = "randk", "Rand-K"
    examples = ("randk(0.1)",)
    is_biased, commutes_with_sum = False, True

    def error_bound(self, size: int) -> float:
        return size / self.leaves(size) - 1

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {VALUES: Values(self.leaves(math.prod(shape)))}

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        picked = x.ravel()[self._positions(x.size, params)]
        return {VALUES: scaled(picked, self._factor(x.size, params.contracts))}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        shape = self._needed(shape)
        return scatter(self._positions(math.prod(shape), params), encoded[VALUES], shape)

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        left = slot.values(VALUES)
        factors = np.array([self._factor(size, slot.contracts) for size in slot.sizes], slot.dtype)
        program, positions = slot.program("randk"), Array.zeros(left.size, np.int32)
        picks = positions, Array(factors), left.chunks, left.buffer
        return [
            _plan_draw(program, slot, source, left, positions),
            program.plan(
                "gather_scaled", source.buffer, *source.runs, *picks, groups=left.chunk_count
            ),
        ]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        left = slot.values(VALUES)
        program, positions = slot.program("randk"), Array.zeros(left.size, np.int32)
        return [
            _plan_draw(program, slot, targets[0].values, left, positions),
            *plan_scatter(program, slot, positions, left, targets),
        ]

    def _factor(self, size: int, contracts: bool) -> float:
        """The encoder applies this, so that a receiver need not know the sender's feedback."""
        return 1 if contracts or not size else size / self.leaves(size)

    def _positions(self, size: int, params: Params) -> NDArray[Any]:
        return _draw(self.leaves(size), size, params.shared.words(_ROUNDS + 2))


def _draw(count: int, size: int, keys: Words) -> NDArray[Any]:
    bits = max((size - 1).bit_length(), _LEAST_BITS)
    # A tiny segment takes many turns to land in, so those are looked up.
    is_tiny = bits == _LEAST_BITS
    table = _feistel(np.arange(1 << bits, dtype=np.uint32), bits, keys) if is_tiny else None
    indices, outside = np.arange(count, dtype=np.uint32), np.arange(count)
    while outside.size:
        moving = indices[outside]
        indices[outside] = moved = _feistel(moving, bits, keys) if table is None else table[moving]
        outside = outside[moved >= size]
    # The rotation makes every position equally likely, whatever the network's faults.
    rotation = (int(keys[_ROUNDS + 1]) << 32 | int(keys[_ROUNDS])) % max(size, 1)
    return (indices.astype(np.intp) + rotation) % size


def _feistel(indices: NDArray[Any], bits: int, keys: Words) -> NDArray[Any]:
    low_bits = bits // 2
    low_mask, high_mask = (1 << low_bits) - 1, (1 << (bits - low_bits)) - 1
    low, high = indices & low_mask, indices >> low_bits
    for index in range(0, _ROUNDS, 2):
        low ^= scramble(high + keys[index]) & low_mask
        high ^= scramble(low + keys[index + 1]) & high_mask
    return high << low_bits | low


def _plan_draw(
    program: Program, slot: Slot, dense: Segments, picks: Segments, positions: Array
) -> Launch:
    arguments = slot.message, slot.first_block, dense.table, picks.table, picks.chunks, positions
    return program.plan("draw_positions", *arguments, groups=picks.chunk_count)
