"""StepTotal: what a loss divides by, summed over a whole step, with no word between the ranks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data import Split
from jarilo.data.lazy import in_blocks
from jarilo.data.preprocessing import Preprocessing
from jarilo.devices import Array

# From some samples' targets as they are served, and their weights, to a number for each sample.
Count = Callable[[NDArray[Any], NDArray[Any] | None], NDArray[Any]]


class StepTotal:
    """`array` holds that of the present step. `of_epoch` has that of each of its steps."""

    def __init__(
        self, name: str, count: Count, encoding: Preprocessing, dtype: np.dtype[Any]
    ) -> None:
        self._name, self._count, self._transform = name, count, encoding.targets[name]
        self.array, self.of_epoch = Array.zeros(1, dtype), Array()
        self._of_samples: NDArray[Any] | None = None

    def counts(self, split: Split) -> NDArray[Any]:
        found = []
        for rows, block in in_blocks(split.named_targets.get(self._name, split.inputs)):
            weights = None if split.weights is None else split.weights[rows]
            found.append(self._count(self._transform.apply(block, np.float64), weights))
        return np.concatenate(found, dtype=np.float64)

    def start_epoch(self, train: Split, order: NDArray[Any], batch_size: int) -> None:
        if self._of_samples is None:
            self._of_samples = self.counts(train)
        starts = np.arange(0, len(order), batch_size)
        self.of_epoch.assign(np.add.reduceat(self._of_samples[order], starts))
