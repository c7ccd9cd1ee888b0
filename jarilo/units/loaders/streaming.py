"""Streamer: brings each minibatch's samples to the device, and reads the next ones meanwhile."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data import Dataset, Split
from jarilo.units.loaders.cursor import Cursor, Share
from jarilo.units.loaders.sample_table import SampleTable
from jarilo.units.loaders.step_total import StepTotal

_READ_AHEAD = 2  # minibatches


class Streamer:
    """One thread makes all the reads, in order. A read that fails raises when its turn comes.

    `totals` are those that only the step's own samples can give, so each rank reads them all.
    """

    def __init__(
        self, data: Dataset, tables: Iterable[SampleTable], totals: Sequence[StepTotal]
    ) -> None:
        self._data, self._tables, self._totals = data, list(tables), totals
        self._thread = ThreadPoolExecutor(1, "jarilo-reader")
        self._reads: dict[Cursor, Future[tuple[list[NDArray[Any]], list[float]]]] = {}
        self._step: Split | None = None

    def upload(
        self,
        split: str,
        place: Cursor,
        share_at: Callable[[Cursor], Share],
        rows_of: Callable[[slice], NDArray[Any]],
    ) -> None:
        """`rows_of` says which of the split's samples lie in a part of the order."""
        ahead = place
        for _ in range(1 + _READ_AHEAD):
            if ahead.samples_left:
                share = share_at(ahead)
                if ahead not in self._reads:
                    step = rows_of(slice(ahead.start, ahead.start + share.step_size))
                    self._reads[ahead] = self._thread.submit(self._read, split, ahead, share, step)
                ahead = share.following
        columns, totals = self._reads.pop(place).result()
        for table, values in zip(self._tables, columns, strict=True):
            table.stored.assign(values)
        for total, value in zip(self._totals, totals, strict=False):
            total.array.assign(value)

    def forget(self) -> None:
        while self._reads:
            self._reads.popitem()[1].cancel()

    def _read(
        self, name: str, place: Cursor, share: Share, step: NDArray[Any]
    ) -> tuple[list[NDArray[Any]], list[float]]:
        own = range(share.samples.start - place.start, share.samples.stop - place.start)
        split, rows, totals = self._data.splits[name], step[own.start : own.stop], []
        if self._totals and place.training:
            if self._step is None or place.starts_step:
                self._step = split.subset(step)
                totals = [total.counts(self._step).sum() for total in self._totals]
            split, rows = self._step, np.array(own, int)
        samples = split.subset(rows) if len(rows) else None
        return [table.padded(name, samples) for table in self._tables], totals
