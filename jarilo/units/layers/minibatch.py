"""Minibatch: what a layer knows about the samples in its input."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, recording
from jarilo.errors import JariloTypeError
from jarilo.graph import Bool
from jarilo.random import MAX_SEED, Purpose, philox

_ALL_ROWS = np.iinfo(np.int32).max


@dataclass(eq=False)
class Minibatch:
    """A training run gives its layers one that holds the loader's flag and Arrays.

    `valid_rows` holds one int32: the rows from that one on, if there are any, are spare.
    `position` holds two: the training step, and the place of the first row in the global batch.
    The defaults are those of a layer that is used alone: training, on all rows, at step 0.
    """

    training: Bool | bool = True
    valid_rows: Array = field(default_factory=lambda: Array(np.array([_ALL_ROWS], np.int32)))
    position: Array = field(default_factory=lambda: Array.zeros(2, np.int32))
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.training, Bool):
            validation.switch("training", self.training)
        self.seed = validation.integer("seed", self.seed, least=0, most=MAX_SEED)
        for name, size in (("valid_rows", 1), ("position", 2)):
            array = getattr(self, name)
            if not isinstance(array, Array) or array.size != size or array.dtype != np.int32:
                raise JariloTypeError(f"{name} must be an Array of {size} int32, not {array!r}")

    def __setattr__(self, name: str, value: object) -> None:
        if value is not vars(self).get(name, value):
            recording.outdate()  # Layers choose their launches by `training`.
        super().__setattr__(name, value)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Borrow the layers for other samples: afterwards the flag and `valid_rows` are back."""
        training, valid_rows = self.training, self.valid_rows.numpy()
        self.training = False
        try:
            yield
        finally:
            self.training = training
            self.valid_rows.assign(valid_rows)

    def rows_in_use(self, rows: int) -> int:
        """How many of the input's `rows` hold samples. This is for code on the host."""
        return min(max(int(self.valid_rows.mem.item()), 0), rows)

    def words(
        self, purpose: Purpose, place: int, rows: int, count: int, each: int = 1
    ) -> NDArray[np.uint32]:
        """`count` random words for each row, as `sample_words` in minibatch.inc draws them.

        They depend on the sample's place in the global batch, and not on how ranks share that.
        A sample has `each` rows.
        """
        step, first = self.position.mem.view(np.uint32).tolist()
        blocks = -(-count // 4)
        counters = (first * each * blocks + np.arange(rows * blocks)) % 2**32
        return philox(self.seed, counters, place, step, purpose).reshape(rows, -1)[:, :count]
