"""uniform(bits) and prng_uniform(bits): 2^bits evenly spaced levels over a range."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Tensors
from jarilo.compression.stage_parts import measures
from jarilo.compression.stage_parts.draws import own_draws, round_at_random, uniforms_like
from jarilo.compression.stage_parts.quantizer import (
    CODES,
    Grid,
    Quantizer,
    Scheme,
    as_real,
)
from jarilo.compression.wire.outputs import Codes, Output, Values
from jarilo.compression.wire.sizes import spans
from jarilo.devices import Array, Launch, Program, Shape
from jarilo.errors import JariloValueError
from jarilo.random import Stream

RANGE, SEED = "min_max", "seed"
MOST_BITS = 16
_FEW_BITS = 4  # Up to here, a step between two levels is several times a gradient's usual value.


class _Ranged(Quantizer):
    """A quantizer over the range of each tensor, or of each index of its last axis."""

    bits: int
    per_channel: bool

    def __post_init__(self) -> None:
        self._keep("bits", validation.integer("bits", self.bits, most=MOST_BITS))
        self._keep("per_channel", validation.switch("per_channel", self.per_channel))

    @property
    def sees_shape(self) -> bool:  # type: ignore[override]
        return self.per_channel

    @property
    def needs_matrices(self) -> bool:  # type: ignore[override]
        return self.per_channel

    @property
    def decode_needs_input_shape(self) -> bool:  # type: ignore[override]
        return self.per_channel

    @property
    def any_length(self) -> bool:  # type: ignore[override]
        return not self.per_channel

    @property
    def inspected_output(self) -> str | None:  # type: ignore[override]
        return RANGE if not self.per_channel and RANGE in self.outputs((1,)) else None

    @property
    def _levels(self) -> int:
        return (1 << self.bits) - 1

    def outputs(self, shape: Shape) -> dict[str, Output]:
        if not self.per_channel:
            return {RANGE: Values(2), CODES: Codes(shape, self.bits)}
        rows, channels = _as_matrix(shape)
        return {RANGE: Values((2, channels)), CODES: Codes((rows, channels), self.bits)}

    def _measure(self, x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The values in the shape of their codes, and their range."""
        x, axis = (x.reshape(_as_matrix(x.shape)), 0) if self.per_channel else (x, None)
        if not x.size:
            return x, np.zeros((2, 0) if self.per_channel else 2, x.dtype)
        # Adding 0 turns -0 into 0: which of the two is the extreme depends on the order.
        return x, np.stack([x.min(axis), x.max(axis)]) + 0

    def _steps(self, x: NDArray[Any], bounds: NDArray[Any]) -> NDArray[Any]:
        low, span, unit = _in_units(bounds)
        return np.asarray((x / unit - low) / np.where(span > 0, span, 1) * self._levels)

    def _values(
        self, steps: NDArray[Any], bounds: NDArray[Any], shape: Shape | None, summands: int = 1
    ) -> NDArray[Any]:
        (low, span, unit), largest = _in_units(bounds), np.finfo(bounds.dtype).max
        with np.errstate(over="ignore"):
            values = np.asarray((steps / self._levels * span + summands * low) * unit)
        if summands == 1:  # Only rounding can have left the type's range.
            values = np.asarray(values.clip(-largest, largest))
        return values.reshape(shape) if self.per_channel and shape is not None else values

    def _measured_grid(self, slot: Slot, scheme: Scheme) -> Grid:
        counts = self._channels(slot)
        starts = [span.start for span in spans([2 * count for count in counts])]
        channels = list(zip(starts, counts, strict=True))
        return Grid(scheme, self._levels, self.bits, slot.values(RANGE).buffer, channels)

    def _plan_measure(self, program: Program, slot: Slot, source: Segments) -> list[Launch]:
        if RANGE not in slot.node.sections:
            return []
        ranges = slot.values(RANGE).buffer
        if self.per_channel:
            return measures.plan_channel_ranges(program, source, self._channels(slot), ranges)
        return measures.plan_ranges(program, source, ranges)

    def _channels(self, slot: Slot) -> list[int]:
        return [_as_matrix(shape)[1] if self.per_channel else 1 for shape in slot.shapes]


@dataclass(frozen=True)
class Uniform(_Ranged):
    """TF-MOT's UniformQuantization and PerChannelUniformQuantization.

    With `lo` and `hi`, values are clipped to that range, and senders may add up their codes.
    Gradients are rotated before it rounds them to the nearest of few levels, if it may `rotate`.
    """

    bits: int
    stochastic: bool = True
    lo: float | None = None
    hi: float | None = None
    per_channel: bool = False
    rotate: bool = True

    name = "uniform"
    examples = ("uniform(1)", "uniform(1, stochastic=false)")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep("stochastic", validation.switch("stochastic", self.stochastic))
        self._keep("rotate", validation.switch("rotate", self.rotate))
        if self.lo is None and self.hi is None:
            return
        if self.lo is None or self.hi is None:
            raise JariloValueError("a fixed range needs both lo and hi")
        if self.per_channel:
            raise JariloValueError("per_channel measures its ranges, so it takes no lo and hi")
        self._keep("lo", validation.number("lo", self.lo) + 0)
        self._keep("hi", validation.number("hi", self.hi, above=self.lo) + 0)

    @property
    def has_fixed_range(self) -> bool:  # type: ignore[override]
        return self.lo is not None

    @property
    def needs_even_values(self) -> bool:  # type: ignore[override]
        is_plain = not (self.stochastic or self.has_fixed_range or self.per_channel)
        return self.rotate and is_plain and self.bits <= _FEW_BITS

    @property
    def commutes_with_sum(self) -> bool:  # type: ignore[override]
        return self.has_fixed_range

    @property
    def is_biased(self) -> bool:  # type: ignore[override]
        return self.has_fixed_range or not self.stochastic

    def error_bound(self, size: int) -> float:
        """A value's squared error is at most step^2 / 4, and (hi - lo)^2 at most 2 |x|^2."""
        return math.inf if self.has_fixed_range else size / (2 * self._levels**2)

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {CODES: Codes(shape, self.bits)} if self.has_fixed_range else super().outputs(shape)

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        x = as_real(x)
        if self.has_fixed_range:
            bounds = self._fixed_range(x.dtype)
            x, sides = x.clip(*bounds), {}
        else:
            x, bounds = self._measure(x)
            sides = {RANGE: bounds}
        steps = self._steps(x, bounds)
        codes = round_at_random(steps, own_draws(params)) if self.stochastic else np.rint(steps)
        return {**sides, CODES: codes}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        codes = as_real(encoded[CODES])
        if self.has_fixed_range:
            return self._values(codes, self._fixed_range(codes.dtype), shape, num_summands or 1)
        return self._values(codes, as_real(encoded[RANGE]), shape)

    def _fixed_range(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            bounds = np.array([self.lo, self.hi], dtype)
        if not -math.inf < bounds[0] < bounds[1] < math.inf:
            raise JariloValueError(f"{dtype} cannot hold the range of {self}")
        return bounds

    def _grid(self, slot: Slot) -> Grid:
        scheme = Scheme.UNIFORM if self.stochastic else Scheme.NEAREST
        if not self.has_fixed_range:
            return self._measured_grid(slot, scheme)
        bounds = Array(self._fixed_range(slot.dtype))
        return Grid(scheme, self._levels, self.bits, bounds, [(0, 1)] * len(slot.sizes))


@dataclass(frozen=True)
class PRNGUniform(_Ranged):
    """TF-MOT's two PRNG stages: the decoder draws the rounding's noise again, and takes it off.

    A message's header holds the seed. Outside one, the seed is an output.
    """

    bits: int
    per_channel: bool = False

    name, legend = "prng_uniform", "PRNG uniform"
    examples = ("prng_uniform(1)",)
    is_biased = False

    def error_bound(self, size: int) -> float:
        """A value's variance is step^2 / 12, and (hi - lo)^2 is at most 2 |x|^2."""
        return size / (6 * self._levels**2)

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        x, bounds = self._measure(as_real(x))
        encoded = {RANGE: bounds}
        if "step" not in params:
            encoded[SEED] = own_draws(params).words(4).view(np.int64)
        return {**encoded, CODES: round_at_random(self._steps(x, bounds), _noise(encoded, params))}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        codes = as_real(encoded[CODES])
        steps = codes + uniforms_like(codes, _noise(encoded, params)) - codes.dtype.type(0.5)
        return self._values(steps, as_real(encoded[RANGE]), shape)

    def _grid(self, slot: Slot) -> Grid:
        return self._measured_grid(slot, Scheme.SUBTRACTIVE)


def _noise(encoded: Tensors, params: Params) -> Stream:
    if SEED not in encoded:
        return params.own
    seed, sender = np.asarray(encoded[SEED]).tolist()
    return Params(seed=seed, sender=sender).own


def _as_matrix(shape: Shape) -> tuple[int, int]:
    """Rows and channels."""
    return (math.prod(shape[:-1]), math.prod(shape[-1:])) if all(shape) else (0, 0)


def _in_units(bounds: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """A range's start and width in a unit, which is 1 unless that could overflow; and the unit."""
    low, high = bounds
    with np.errstate(over="ignore"):
        unit = np.where(high - low > np.finfo(bounds.dtype).max / 2, 4, 1).astype(bounds.dtype)
    return low / unit, high / unit - low / unit, unit
