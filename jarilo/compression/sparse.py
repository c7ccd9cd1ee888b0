"""What the stages that pick k values of each segment have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.segments import Segments
from jarilo.compression.slot import Slot, Target
from jarilo.compression.stage import Stage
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


def scatter(positions: NDArray[Any], picked: NDArray[Any], shape: Shape | None) -> NDArray[Any]:
    assert shape is not None
    dense = np.zeros(shape, picked.dtype)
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
