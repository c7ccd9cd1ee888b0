"""What the stages that pick some values of each segment have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.devices import Array, Launch, Program, Shape
from jarilo.errors import JariloValueError

VALUES = "values"


@dataclass(frozen=True)
class Sparsifier(Stage):
    k: int | float  # a count, or a share

    compressible_tensors_keys = (VALUES,)
    contracts_unaided = reads_joined = True

    def __post_init__(self) -> None:
        is_count = type(self.k) is int and self.k >= 1
        is_share = type(self.k) is float and 0 < self.k <= 1
        if not (is_count or is_share):
            raise JariloValueError(
                "k must be a whole count of at least 1, or a share above 0 and at most 1.0, "
                f"not {self.k}"
            )

    def leaves(self, size: int) -> int:
        # As a decimal fraction, since 0.29 * 100 is below 29 in floating point.
        count = self.k if isinstance(self.k, int) else int(Fraction(str(self.k)) * size)
        return min(max(count, 1), size)


class Selector(Stage):
    """A stage that keeps values as they are, and sends their "indices"."""

    def error_with(self, size: int, error: float, is_biased: bool) -> float:
        # What it drops is orthogonal to what it leaves, so the two errors add.
        dropped = self.error_bound(size)
        return dropped + (1 - dropped) * error if error < 1 else error

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        picked = encoded[self.compressible_tensors_keys[-1]]
        return scatter(encoded["indices"], picked, self._needed(shape))


def plan_placing(program: Program, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
    """The decoder of Positions and their Values. The program must include elias_fano.inc too."""
    picked, (string, code) = slot.values(VALUES), slot.positions("indices")
    positions = Array.zeros(picked.size, np.int32)
    unpacking = code.plan_unpack(program, string, positions)
    return [unpacking, *plan_scatter(program, slot, positions, picked, targets)]


def scatter(positions: NDArray[Any], picked: NDArray[Any], shape: Shape) -> NDArray[Any]:
    dense = np.zeros(shape, picked.dtype)
    if positions.size and not 0 <= positions.min() <= positions.max() < dense.size:
        raise JariloValueError("the message is malformed: an index lies outside its tensor")
    dense.ravel()[positions] = picked
    return dense


def plan_scatter(
    program: Program, slot: Slot, positions: Array, picked: Segments, targets: Sequence[Target]
) -> list[Launch]:
    """The program must include sparse.inc."""
    picks = slot.message, positions, picked.buffer, picked.size
    groups = program.groups_for(picked.size, cost=4)
    return [
        program.plan("scatter_add", *picks, weight, values.buffer, *values.runs, groups=groups)
        for values, weight in targets
    ]
