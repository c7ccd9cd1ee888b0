"""Reading a table as release 0.1 did, for a run that it began to go on with the same samples."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.preprocessing import Preprocessing

MOST_EXACT_CELLS = 1 << 22
_BLOCK_CHARACTERS = 1 << 21

resumed_model: ContextVar[Preprocessing | None] = ContextVar("resumed_model", default=None)


@contextmanager
def resuming(model: Preprocessing | None) -> Iterator[None]:
    """Within this block, the `model`'s table is read by its schema, and copies of rows part."""
    token = resumed_model.set(model)
    try:
        yield
    finally:
        resumed_model.reset(token)


def block_ends(contents: bytes, lines: NDArray[Any]) -> NDArray[Any]:
    """The rows at which its blocks ended, of those that start at `lines` of its text."""
    text = io.TextIOWrapper(io.BytesIO(contents), "utf-8")
    ends = [len([text.readline() for _ in range(lines[0] - 1)]) + 1]
    while block := text.read(_BLOCK_CHARACTERS) + text.readline():
        quotes, more = block.count('"'), 0
        while quotes % 2 and more < 100:
            quotes, more = quotes + text.readline().count('"'), more + 1
        ends.append(ends[-1] + block.count("\n") + (block[-1] != "\n") + more)
    return np.unique(np.searchsorted(lines, ends[1:]))


def rounded(values: NDArray[Any], ends: NDArray[Any], width: int) -> NDArray[Any]:
    """Once a table was large, a column was float32, until a block came that this would blur."""
    values = values.copy()
    for block in np.split(values, ends[ends * width > MOST_EXACT_CELLS])[:-1]:
        low, high = np.fmin.reduce(block), np.fmax.reduce(block)
        is_wide = 1e-30 < (peak := max(abs(low), abs(high))) <= 128 * (high - low)
        if peak > 1e30 or not (is_wide or np.array_equal(block.astype("f4"), block, True)):
            break
        block[:] = block.astype("f4")
    return values
