"""kashin: a redundant rotation whose peak is lower than Hadamard's (Lyubarskii and Vershynin)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression import arithmetic
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.compression.stage_parts import walsh
from jarilo.compression.stage_parts.rotation import Rotation
from jarilo.compression.wire.outputs import Output, Values
from jarilo.devices import Array, Launch, Shape

KEY = "kashin_hadamard_values"
MAX_ITERATIONS = 100


@dataclass(frozen=True)
class Kashin(Stage):
    """Rotates a vector, or each row of a matrix, clips that, and repeats with what was cut off.

    The first clip level is |x| / sqrt(delta * size), and each is `eta` times the one before.
    A row is padded to a power of two, or to the next one if it would fill more than
    `pad_extra_level_threshold` of that. Nothing is lost, unless `last_iter_clip`.
    """

    name = "kashin"
    compressible_tensors_keys = (KEY,)
    commutes_with_sum = can_replace = needs_headroom = evens_values = True

    num_iters: int = 3
    eta: float = 0.9
    delta: float = 1.0
    last_iter_clip: bool = False
    pad_extra_level_threshold: float = 0.85

    def __post_init__(self) -> None:
        threshold = "pad_extra_level_threshold"
        self._keep(
            "num_iters", validation.integer("num_iters", self.num_iters, most=MAX_ITERATIONS)
        )
        self._keep("eta", validation.number("eta", self.eta, above=0, below=1))
        self._keep("delta", validation.number("delta", self.delta, above=0))
        self._keep("last_iter_clip", validation.switch("last_iter_clip", self.last_iter_clip))
        self._keep(threshold, validation.number(threshold, getattr(self, threshold), least=0))

    def outputs(self, shape: Shape) -> dict[str, Output]:
        rows, size = walsh.rows_and_length(self.name, shape)
        return {KEY: Values((rows, size and self._padded(size)))}

    @property
    def is_biased(self) -> bool:  # type: ignore[override]
        return self.last_iter_clip

    def error_bound(self, size: int) -> float:
        return math.inf if self.last_iter_clip else 0.0

    def error_with(self, size: int, error: float, is_biased: bool) -> float:
        # Later stages err in proportion to |y|^2, which exceeds |x|^2 by the square of the part of
        # y that decodes to zero. A clip adds to that part a vector whose square is at most half
        # of what it takes from the residual's, and Cauchy-Schwarz sums num_iters - 1 of those.
        return self.error_bound(size) + error * (self.num_iters + 1) / 2

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        count, size = walsh.rows_and_length(self.name, x.shape)
        rows, length = arithmetic.as_floats(x).reshape(count, size), self._padded(size)
        if not size:
            return {KEY: rows}
        signs, scales = walsh.shared_signs(params, size), arithmetic.unit_scales(rows)
        residual, y = rows * scales, np.zeros((count, length), rows.dtype)
        norms = arithmetic.norms(residual)
        for iteration, level in enumerate(self._levels(), 1):
            part = walsh.walsh_hadamard(walsh.padded(residual * signs, length))
            if level is not None:
                part = np.clip(part, -(limit := norms / math.sqrt(size) * level), limit)
            y += part
            if iteration < self.num_iters:
                residual -= walsh.walsh_hadamard(part)[:, :size] * signs
        if self.last_iter_clip:
            y *= arithmetic.unit_scales(y)
            y *= arithmetic.ratio(norms, arithmetic.norms(y))
        return {KEY: walsh.in_range(arithmetic.saturated(y, 1 / scales), params)}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        count, size = walsh.rows_and_length(self.name, shape)
        y = arithmetic.as_floats(encoded[KEY])
        if size:
            y = walsh.walsh_hadamard(y.reshape(count, self._padded(size)))
            y = y[:, :size] * walsh.shared_signs(params, size)
        return y.reshape(shape or ())

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        program, rotation, y = slot.program("kashin"), self._rotation(slot), slot.values(KEY)
        residual = Segments.zeros(source.sizes, slot.dtype, slot.device)
        part = Segments.zeros(y.sizes, slot.dtype, slot.device)
        x_lengths, y_lengths = (Array.zeros((len(y.sizes), 2), slot.dtype) for _ in range(2))

        def by_chunk(kernel: str, values: Segments, *arguments: Any) -> Launch:
            chunks = values.buffer, values.chunks
            return program.plan(kernel, *chunks, *arguments, groups=values.chunk_count)

        def measure(values: Segments, lengths: Array, *, shrinks: bool = False) -> list[Launch]:
            measures = Array.zeros((values.chunk_count, 2), slot.dtype)
            joining = program.plan("join", values.table, measures, lengths, groups=len(y.sizes))
            return [by_chunk("measure", values, measures, slot.message, shrinks), joining]

        launches = measure(source, x_lengths, shrinks=slot.node.shrinks)
        launches.append(by_chunk("begin", source, x_lengths, residual.buffer))
        for iteration, level in enumerate(self._levels(), 1):
            clipping = source.table, x_lengths, level is not None, level or 0
            launches += rotation.forward(residual, part)
            launches.append(by_chunk("gather", part, *clipping, iteration == 1, y.buffer))
            if iteration < self.num_iters:
                launches += rotation.backward(part, [Target(residual, -1.0)], may_spoil=True)
        if self.last_iter_clip:
            launches += measure(y, y_lengths)
        units = x_lengths, y_lengths, self.last_iter_clip, slot.message, slot.node.shrinks
        return [*launches, by_chunk("finish", y, *units)]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        return self._rotation(slot, shrinks=slot.node.shrinks).backward(slot.values(KEY), targets)

    def _rotation(self, slot: Slot, *, shrinks: bool = False) -> Rotation:
        return Rotation(slot, [self._padded(size) for size in slot.sizes], shrinks=shrinks)

    def _padded(self, size: int) -> int:
        length = walsh.power_of_two(size)
        return 2 * length if size / length > self.pad_extra_level_threshold else length

    def _levels(self) -> list[float | None]:
        """Each iteration's clip level over the RMS of x, or None. float32 holds them."""
        levels = [
            min(self.eta**iteration / math.sqrt(self.delta), 1e30)
            for iteration in range(self.num_iters)
        ]
        return [*levels[:-1], levels[-1] if self.last_iter_clip else None]
