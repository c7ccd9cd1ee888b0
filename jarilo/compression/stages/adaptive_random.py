"""adaptive_random(k): k distinct values of each segment, drawn in proportion to their magnitudes.

They are the k largest of magnitude / E, with E exponential (Efraimidis and Spirakis, 2006).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.compression.stage_parts.draws import own_draws, uniforms_like
from jarilo.compression.stage_parts.sparse import VALUES
from jarilo.compression.stages.topk import TopK
from jarilo.devices import Array, Launch

# One value a step leaves most weights of a net untouched in any run.
_SHARE_IN_TRAINING = 0.1
_LEAST_WAIT = 2.0**-25  # as in sampling.cl


@dataclass(frozen=True)
class AdaptiveRandom(TopK):
    """Without `k` it draws one value, as published with MARINA, but a tenth of a gradient."""

    name = "adaptive_random"
    reads_joined = evens_values = False
    inspected_output = None

    k: int | float | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.k is not None:
            super().__post_init__()

    def for_training(self) -> Stage:
        return replace(self, k=_SHARE_IN_TRAINING) if self.k is None else self

    def leaves(self, size: int) -> int:
        return min(size, 1) if self.k is None else super().leaves(size)

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        values = x.ravel()
        waits = _LEAST_WAIT - np.log(1 - uniforms_like(values, own_draws(params)).astype(x.dtype))
        # Roots keep the order, and stay in range.
        indices = super().encode(np.sqrt(np.abs(values)) / np.sqrt(waits), params)["indices"]
        return {"indices": indices, VALUES: values[indices]}

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        plan, left = slot.program("sampling").plan, slot.values(VALUES)
        keys = Segments.zeros(source.sizes, slot.dtype, slot.device)
        positions = Array.zeros(left.size, np.int32)
        dense = slot.message, slot.first_block, source.table, source.chunks, source.buffer
        picks = positions, left.chunks, left.buffer
        return [
            plan("draw_keys", *dense, keys.buffer, groups=source.chunk_count),
            *self._plan_picking(slot, keys, positions),
            plan("gather_picks", source.buffer, *source.runs, *picks, groups=left.chunk_count),
        ]
