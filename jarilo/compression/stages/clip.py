"""clip_norm(c), clip_value(lo, hi) and adaptive_clip(sigmas, decay), which share their kernels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.arithmetic import by_peak
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import AdaptiveStage, StateAggregationMode, Tensors
from jarilo.compression.stage_parts.unchanged import Unchanged
from jarilo.devices import Array, Launch, Shape

KEY = "clipped_values"


class _Clip(Unchanged):
    compressible_tensors_keys = (KEY,)
    clips = True

    def _plan_clip(self, slot: Slot, source: Segments, limits: Array) -> Launch:
        arguments = source.buffer, source.chunks, limits, slot.values(KEY).buffer
        return slot.program("clip").plan("clip_values", *arguments, groups=source.chunk_count)

    def _plan_by_norm(self, slot: Slot, source: Segments, kernel: str, *own: Any) -> list[Launch]:
        """`kernel` finds each segment's limits from its chunks' measures."""
        plan, chunks = slot.program("clip").plan, source.chunk_count
        measures = Array.zeros((chunks, 2), slot.dtype)
        limits = Array.zeros((len(slot.sizes), 4), slot.dtype)
        return [
            plan("measure", source.buffer, source.chunks, measures, groups=chunks),
            plan(kernel, source.table, measures, *own, limits, groups=len(slot.sizes)),
            self._plan_clip(slot, source, limits),
        ]


@dataclass(frozen=True)
class ClipByValue(_Clip):
    name = "clip_value"
    examples = ("clip_value(-0.01, 0.01)",)
    has_fixed_range = True
    lo: float
    hi: float

    def __post_init__(self) -> None:
        self._keep("lo", validation.number("lo", self.lo))
        self._keep("hi", validation.number("hi", self.hi, least=self.lo))

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        return {KEY: np.clip(x, *(_within(x.dtype, end) for end in (self.lo, self.hi)))}

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        row = 1, 1, _within(slot.dtype, self.lo), _within(slot.dtype, self.hi)
        return [self._plan_clip(slot, source, Array(np.array([row] * len(slot.sizes), slot.dtype)))]


@dataclass(frozen=True)
class ClipByNorm(_Clip):
    name = "clip_norm"
    examples = ("clip_norm(0.1)",)
    has_fixed_range = True
    c: float

    def __post_init__(self) -> None:
        self._keep("c", validation.number("c", self.c, above=0))

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        unit, norm = _norm(x)
        if unit * norm <= self.c:
            return {KEY: x}
        return {KEY: (x / np.float64(unit) * (self.c / norm)).astype(x.dtype)}

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        return self._plan_by_norm(slot, source, "limit_norm", _within(slot.dtype, self.c))


@dataclass(frozen=True)
class AdaptiveClip(_Clip, AdaptiveStage):
    """Limits each value to `sigmas` times a running mean of the tensor's root mean square.

    Until that mean is above zero it takes the tensor's own, as TernGrad does (Wen et al., 2017).
    """

    name = "adaptive_clip"
    sigmas: float = 2.5
    decay: float = 0.9

    def __post_init__(self) -> None:
        self._keep("sigmas", validation.number("sigmas", self.sigmas, above=0, most=1e6))
        self._keep("decay", validation.number("decay", self.decay, least=0, below=1))

    @property
    def state_update_aggregation_modes(self) -> dict[str, StateAggregationMode]:
        return {"rms": StateAggregationMode.STACK}

    def initial_state(self, shape: Shape = ()) -> Tensors:
        return {"rms": np.zeros(())}

    def encode(self, x: NDArray[Any], params: Params) -> tuple[Tensors, Tensors]:
        unit, norm = _norm(x)
        rms = unit * (norm / math.sqrt(max(x.size, 1)))
        level = _within(x.dtype, self.sigmas * (float(params["rms"]) or rms))
        return {KEY: np.clip(x, -level, level)}, {"rms": np.array(rms)}

    def update_state(self, state: Tensors, reports: Tensors) -> Tensors:
        latest = np.sum(reports["rms"] / np.size(reports["rms"]))
        decay = self.decay if state["rms"] else 0
        return {"rms": np.asarray(decay * state["rms"] + (1 - decay) * latest)}

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        own = self.sigmas, slot.state["rms"], slot.reports["rms"]
        return self._plan_by_norm(slot, source, "limit_by_rms", *own)

    def plan_update(self, slot: Slot) -> list[Launch]:
        arguments = slot.message, slot.reports["rms"], self.decay, slot.state["rms"]
        return [slot.program("clip").plan("follow_rms", *arguments, len(slot.sizes), groups=1)]


def _norm(x: NDArray[Any]) -> tuple[float, float]:
    """A unit, and the norm in that unit, so that no square leaves the range."""
    unit, shares = by_peak(x.ravel())
    return unit, float(np.linalg.norm(shares))


def _within(dtype: np.dtype[Any], limit: float) -> Any:
    largest = float(np.finfo(dtype).max)
    return dtype.type(min(max(limit, -largest), largest))
