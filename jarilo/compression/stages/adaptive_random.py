"""adaptive_random: one value of each segment, drawn in proportion to its magnitude."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.outputs import Output, Positions, Values
from jarilo.compression.params import Params
from jarilo.compression.planning.segments import Segments
from jarilo.compression.planning.slot import Slot, Target
from jarilo.compression.stage import Tensors
from jarilo.compression.stage_parts.sparse import VALUES, Selector, plan_placing
from jarilo.devices import Array, Launch, Shape

# Weights are whole numbers of up to this many bits, so that every backend finds the same sums.
_WEIGHT_BITS = 31


@dataclass(frozen=True)
class AdaptiveRandom(Selector):
    name = "adaptive_random"
    compressible_tensors_keys = (VALUES,)
    contracts_unaided = True

    def outputs(self, shape: Shape) -> dict[str, Output]:
        count = min(math.prod(shape), 1)
        return {"indices": Positions(count), VALUES: Values(count)}

    def error_bound(self, size: int) -> float:
        return 1 - 1 / size

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        magnitudes = np.abs(x.ravel()).astype(np.float64)
        _, exponent = math.frexp(magnitudes.max(initial=np.finfo(x.dtype).tiny))
        sums = np.ldexp(magnitudes, _WEIGHT_BITS - exponent).astype(np.int64).cumsum()
        total = int(sums[-1:].sum())
        draw = total * int(params.own.words(1)[0]) >> 32
        indices = np.array([sums.searchsorted(draw, "right") if total else 0])[: x.size]
        return {"indices": indices, VALUES: x.ravel()[indices]}

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        program, chunks = slot.program("sampling"), source.chunk_count
        left, (string, code) = slot.values(VALUES), slot.positions("indices")
        exponents, weights = Array.zeros(chunks, np.int32), Array.zeros(chunks, np.uint64)
        positions = Array.zeros(left.size, np.int32)
        dense = source.buffer, source.chunks, source.table, exponents
        pick = slot.message, slot.first_block, left.table, positions, left.buffer
        return [
            program.plan("find_exponents", source.buffer, source.chunks, exponents, groups=chunks),
            program.plan("weigh_chunks", *dense, weights, groups=chunks),
            program.plan("draw_by_weight", *dense, weights, *pick, groups=len(slot.sizes)),
            code.plan_pack(program, positions, string),
        ]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        return plan_placing(slot.program("sampling"), slot, targets)
