"""The sizes of segments, and where they lie."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

Sizes = tuple[int, ...]


def spans(sizes: Sequence[int]) -> list[slice]:
    """Where each segment lies when all are laid end to end."""
    return [slice(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]
