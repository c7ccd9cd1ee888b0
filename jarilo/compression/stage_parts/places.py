"""Arguments for kernels that find a value by its segment, and its index within that."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jarilo.compression.slots.segments import Replaced, Segments, Target
from jarilo.devices import Array

# A buffer, and where each segment starts in it.
Placed = tuple[Array, Array]


def placed(values: Segments) -> Placed:
    assert not values.has_seams
    buffer = values.buffer
    places = [(tensor.offset - buffer.offset) // buffer.dtype.itemsize for tensor in values.tensors]
    return buffer, Array(np.array(places, np.int32))


def in_pairs(targets: Sequence[Target]) -> Iterator[tuple[Any, ...]]:
    """The Targets of targets.inc: one decoding serves a gradient and a residual."""
    for first in range(0, len(targets), 2):
        one, other = targets[first], targets[first : first + 2][-1]
        manner = min(len(targets) - first, 2), isinstance(one, Replaced)
        yield *placed(one.values), one.weight, *placed(other.values), other.weight, *manner
