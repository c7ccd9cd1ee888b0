"""split_small(threshold): the values whose magnitude is above the threshold, however many."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Tensors
from jarilo.compression.stage_parts.sparse import Selector
from jarilo.compression.stages.indices import PackIndices
from jarilo.compression.tree import Tree
from jarilo.compression.wire.outputs import Integers, Output, Values
from jarilo.devices import Array, Launch, Shape

INDICES, VALUES = "indices", "non_zero_floats"


@dataclass(frozen=True)
class SplitBySmallValue(Selector):
    name = "split_small"
    compressible_tensors_keys = (INDICES, VALUES)
    contracts_unaided = True
    threshold: float = 1e-8

    def __post_init__(self) -> None:
        self._keep("threshold", validation.number("threshold", self.threshold, least=0, most=1e38))

    @property
    def branches(self) -> dict[str, Tree]:
        return {INDICES: Tree(PackIndices())}

    def outputs(self, shape: Shape) -> dict[str, Output]:
        size = math.prod(shape)
        return {INDICES: Integers(size, varies=True), VALUES: Values(size, varies=True)}

    def error_bound(self, size: int) -> float:
        return 1.0 if self.threshold else 0.0

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        with np.errstate(over="ignore"):
            is_small = np.abs(x.ravel()) <= x.dtype.type(self.threshold)  # NaN is not.
        indices = np.flatnonzero(~is_small).astype(np.int32)
        return {INDICES: indices, VALUES: x.ravel()[indices]}

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        plan, chunks = slot.program("indices").plan, source.chunk_count
        dense = source.buffer, source.chunks, self.threshold, Array.zeros(chunks, np.uint32)
        kept = slot.values(INDICES).buffer, slot.values(VALUES).buffer, slot.counts
        return [
            plan("count_large", *dense, slot.counts, slot.counts.size, groups=chunks),
            plan("keep_large", *dense, source.table, *kept, groups=chunks),
        ]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        plan, values = slot.program("indices").plan, slot.values(VALUES)
        kept = slot.message, slot.values(INDICES).buffer, values.buffer, slot.counts, values.chunks
        return [
            plan(
                "add_kept",
                *kept,
                weight,
                into.buffer,
                into.table,
                into.chunks,
                groups=values.chunk_count,
            )
            for into, weight in targets
        ]
