"""Tokens: sequences of ids that are kept without their padding."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.lazy import LazySamples, Samples
from jarilo.data.names import counted

PADDING = -1


class Tokens(LazySamples):
    """Stands for an int32 array of (sequences, longest), in which -1 follows each sequence.

    It may know the `texts` that the sequences were made of, and which of them `were_cut`.
    """

    def __init__(
        self,
        sequences: Sequence[Sequence[int] | NDArray[Any]],
        texts: Sequence[str] | None = None,
        were_cut: Sequence[bool] | None = None,
    ) -> None:
        count = len(sequences)
        self._starts = np.cumsum([0, *map(len, sequences)])
        self._ids = np.fromiter(chain.from_iterable(sequences), np.int32, self._starts[-1])
        self._texts, self._fill = texts, PADDING
        self._were_cut = np.zeros(count, bool) if were_cut is None else np.array(were_cut, bool)
        self._view(np.arange(count), int(np.diff(self._starts).max(initial=1)))

    @property
    def cut_count(self) -> int:
        return int(self._were_cut[self._places].sum())

    def warn_of_cuts(self) -> None:
        if self.cut_count:
            count, most = counted(self.cut_count, "text"), np.diff(self._starts).max()
            logging.getLogger("jarilo").warning(
                "Cut %s of %s to %s tokens", count, f"{len(self):,}", f"{most:,}"
            )

    def texts(self, rows: NDArray[Any]) -> list[str] | None:
        return None if self._texts is None else [self._texts[x] for x in self._places[rows]]

    def padded_to(self, width: int, fill: int = PADDING) -> Tokens:
        assert width >= self.shape[1]
        other = copy.copy(self)
        other._fill = fill
        return other._view(self._places, width)

    def reshape(self, count: int, *sample_shape: int) -> LazySamples:
        is_same = (count, *sample_shape) == self.shape
        return self if is_same else super().reshape(count, *sample_shape)

    def subset(self, rows: NDArray[Any]) -> Tokens:
        return copy.copy(self)._view(self._places[rows], self.shape[1])

    def _view(self, places: NDArray[Any], width: int) -> Tokens:
        super().__init__(self._padded, places, (width,), np.int32)
        return self

    def _padded(self, places: NDArray[Any]) -> NDArray[Any]:
        sources = self._starts[places, np.newaxis] + np.arange(self.shape[1])
        is_token = sources < self._starts[places + 1, np.newaxis]
        rows = np.full(sources.shape, self._fill, np.int32)
        rows[is_token] = self._ids[sources[is_token]]
        return rows


def padded(samples: Samples, width: int, fill: int = PADDING) -> Samples:
    """Any rows of ids or of labels, made so wide."""
    if isinstance(samples, Tokens):
        return samples.padded_to(width, fill)
    if samples.shape[1] == width:
        return samples
    signed = np.promote_types(samples.dtype, np.int32)

    def read(places: NDArray[Any]) -> NDArray[Any]:
        rows = np.full((len(places), width), fill, signed)
        rows[:, : samples.shape[1]] = samples[places]
        return rows

    return LazySamples(read, np.arange(len(samples)), (width,), signed)
