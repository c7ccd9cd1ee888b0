"""hadamard(block): random signs, then the Walsh-Hadamard transform. It spreads outliers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.arithmetic import as_floats
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.compression.stage_parts import walsh
from jarilo.compression.stage_parts.rotation import Rotation, first_tail_sign
from jarilo.compression.wire.message import MAX_VALUES
from jarilo.compression.wire.outputs import Output, Values
from jarilo.devices import Launch, Shape
from jarilo.errors import JariloValueError

KEY = "hadamard_values"


@dataclass(frozen=True)
class Hadamard(Stage):
    """Rotates a vector, or each row of a matrix, `block` values at a time.

    A row that fits one block is padded to a power of two and rotated whole, as by TF-MOT, and
    `block=inf` does that to any row. A longer row is not padded: if whole blocks leave values over,
    the last `block` values of the result are rotated once more.
    """

    name = "hadamard"
    compressible_tensors_keys = (KEY,)
    commutes_with_sum = contracts_unaided = can_replace = needs_headroom = True
    is_biased, inspected_output, evens_values = False, KEY, True

    block: float = walsh.PAGE

    def __post_init__(self) -> None:
        if not (isinstance(self.block, float) and self.block == math.inf):
            block = validation.integer("block", self.block)
            if block != walsh.power_of_two(block):
                raise JariloValueError(f"block must be a power of two or inf, not {block}")
            self._keep("block", block)

    def outputs(self, shape: Shape) -> dict[str, Output]:
        rows, size = walsh.rows_and_length(self.name, shape)
        return {KEY: Values((rows, self._padded(size)))}

    @property
    def reach(self) -> int:  # type: ignore[override]
        return int(min(self.block, MAX_VALUES))

    def error_bound(self, size: int) -> float:
        return 0.0

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        rows, size = walsh.rows_and_length(self.name, x.shape)
        block, (signs, tail_signs) = self._block(size), self._signs(params, size)
        y = walsh.padded(as_floats(x).reshape(rows, size) * signs, self._padded(size))
        _transform_whole_blocks(y, block)
        if tail_signs.size:
            tail = walsh.in_range(y[:, -block:], params)
            tail[...] = walsh.walsh_hadamard(tail * tail_signs)
        return {KEY: walsh.in_range(y, params)}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        rows, size = walsh.rows_and_length(self.name, shape)
        block, (signs, tail_signs) = self._block(size), self._signs(params, size)
        y = as_floats(encoded[KEY]).reshape(rows, self._padded(size)).copy()
        if tail_signs.size:
            y[:, -block:] = walsh.walsh_hadamard(y[:, -block:]) * tail_signs
        _transform_whole_blocks(y, block)
        x: NDArray[Any] = y[:, :size] * signs
        return x.reshape(shape or ())

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        return self._rotation(slot).forward(source, slot.values(KEY))

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        return self._rotation(slot).backward(slot.values(KEY), targets)

    def _rotation(self, slot: Slot) -> Rotation:
        return Rotation(slot, [self._block(size) for size in slot.sizes], shrinks=slot.node.shrinks)

    def _block(self, size: int) -> int:
        return int(min(self.block, walsh.power_of_two(size)))

    def _padded(self, size: int) -> int:
        return size and max(size, self._block(size))

    def _signs(self, params: Params, size: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Those of the whole blocks, with ones for the values left over, and those of the tail."""
        block, signs = self._block(size), walsh.shared_signs(params, size)
        left_over = self._padded(size) % block
        if not left_over:
            return signs, signs[:0]
        signs[-left_over:] = 1
        return signs, walsh.draw_signs(params.shared, first_tail_sign(size) + block)[-block:]


def _transform_whole_blocks(rows: NDArray[Any], block: int) -> None:
    whole = rows[:, : rows.shape[1] // block * block]
    whole[...] = walsh.walsh_hadamard(whole.reshape(-1, block)).reshape(whole.shape)
