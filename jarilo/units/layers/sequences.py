"""Sequences: where the tokens of a minibatch lie, once their padding is left out."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices import Array, Shape


@dataclass(eq=False)
class Sequences:
    """A packed Array has the shape (batch, longest, width), but is one list of tokens.

    Its first `count` rows of `width` values are in use, and the others may hold anything. Sequence
    s has the rows from `starts[s]` to `starts[s + 1]`. For each token, `positions` has its number
    in its sequence, and `places` its flat index in the padded input. Positions count from `first`,
    which is 0 unless a cache has earlier tokens. All are int32, and lie on the device, so the same
    launches serve every minibatch.
    """

    count: Array = field(default_factory=lambda: Array.zeros(1, np.int32))
    first: Array = field(default_factory=lambda: Array.zeros(1, np.int32))
    starts: Array = field(default_factory=Array)
    positions: Array = field(default_factory=Array)
    places: Array = field(default_factory=Array)

    def allocate(self, shape: Shape) -> None:
        """For a padded input of (batch, longest)."""
        self.starts.allocate(shape[0] + 1, np.int32)
        self.positions.allocate(shape, np.int32)
        self.places.allocate(shape, np.int32)

    # For code on the host

    def assign(self, is_token: NDArray[np.bool_]) -> None:
        """From a mask of (batch, longest)."""
        self.allocate(is_token.shape)
        self.starts.assign(np.cumsum([0, *is_token.sum(1)]))
        self.count.assign(self.starts.mem[-1])
        self.tokens(self.places)[:] = np.flatnonzero(is_token)
        self.tokens(self.positions)[:] = self.first.mem + (is_token.cumsum(1) - 1)[is_token]

    def share_of(self, array: Array) -> float:
        """How much of it is in use. One that has no row for each token counts whole."""
        is_packed = self.places.shape == array.shape[:2] or self.places.size == array.shape[0]
        return self.count.numpy().item() / self.places.size if is_packed else 1.0

    def tokens(self, array: Array) -> NDArray[Any]:
        """A view of the rows that are in use."""
        return array.mem.reshape(-1, *array.shape[2:])[: self.count.numpy().item()]

    def padded(self, array: Array) -> NDArray[Any]:
        """A copy in which each token is where it was in the input, with zeros for the padding."""
        count, rows = self.count.numpy().item(), array.numpy().reshape(-1, *array.shape[2:])
        values = np.zeros_like(rows)
        values[self.places.numpy().ravel()[:count]] = rows[:count]
        return values.reshape(array.shape)
