"""topk(k): the k values of largest magnitude in each segment. Ties go to the lowest index."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Tensors
from jarilo.compression.stage_parts.sparse import VALUES, Selector, Sparsifier, plan_placing
from jarilo.compression.wire.outputs import Output, Positions, Values
from jarilo.devices import Array, Launch, Shape

# These steer the kernels' speed, and never their result. topk.cl describes the method.
MAX_SAMPLES = 4096
LIST_RATIO = 4
MOST_PICKS_AT_ONCE = 2**16  # of a segment, for which a CPU searches in one launch
MARGIN = 4  # standard deviations by which the guessed floor errs on the low side

_DEFINES = {"MAX_SAMPLES": MAX_SAMPLES, "LIST_RATIO": LIST_RATIO}
_BINS = 256
_FEW_VALUES, _SMALL_SHARE = 1000, 0.1  # The top of a tensor is of like size this far down.


class TopK(Sparsifier, Selector):
    name, legend = "topk", "Top-K"
    examples = ("topk(0.1)",)
    is_biased = True
    inspected_output: ClassVar[str | None] = VALUES

    @property
    def evens_values(self) -> bool:  # type: ignore[override]
        return self.k <= (_FEW_VALUES if isinstance(self.k, int) else _SMALL_SHARE)

    def error_bound(self, size: int) -> float:
        return 1 - self.leaves(size) / size

    def outputs(self, shape: Shape) -> dict[str, Output]:
        k = self.leaves(math.prod(shape))
        return {"indices": Positions(k), VALUES: Values(k)}

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        magnitudes, k = np.abs(x.ravel()), self.leaves(x.size)
        threshold = np.partition(magnitudes, -k)[-k] if k else 0
        is_kept = magnitudes > threshold
        ties = np.flatnonzero(magnitudes == threshold)
        is_kept[ties[: k - np.count_nonzero(is_kept)]] = True
        indices = np.flatnonzero(is_kept)
        return {"indices": indices, VALUES: x.ravel()[indices]}

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        return self._plan_picking(slot, source, Array.zeros(slot.values(VALUES).size, np.int32))

    def _plan_picking(self, slot: Slot, source: Segments, positions: Array) -> list[Launch]:
        """Fill both outputs, and `positions`."""
        left, (string, code) = slot.values(VALUES), slot.positions("indices")
        program = slot.program("topk", _DEFINES)
        segments, chunks = len(source.sizes), source.chunk_count
        samplings = Array(np.array([self._sampling(size) for size in source.sizes], np.int32))
        floors, searches = Array.zeros(segments, slot.dtype), Array.zeros((segments, 2), np.uint64)
        listed = Array.zeros(source.size // LIST_RATIO, slot.dtype)
        offsets, found = Array.zeros(listed.size, np.int32), Array.zeros(chunks, np.int32)
        histograms = Array.zeros((chunks if program.lanes == 1 else segments, _BINS), np.uint32)
        tallies = Array.zeros((chunks, 2), np.uint32)
        candidates = source.buffer, source.chunks, listed, found, searches
        tables = source.table, left.table

        def by_segment(kernel: str, *arguments: Any) -> Launch:
            return program.plan(kernel, *arguments, groups=segments)

        def by_chunk(kernel: str, *arguments: Any) -> Launch:
            return program.plan(kernel, *arguments, groups=chunks)

        if program.lanes == 1 and max(left.sizes) <= MOST_PICKS_AT_ONCE:
            search = [by_segment("search_at_once", *candidates, *tables, floors, tallies)]
        else:
            search = [by_segment("begin_search", *tables, floors, found, searches, histograms)]
            for shift in reversed(range(0, 8 * slot.dtype.itemsize, 8)):
                search.append(by_chunk("count_digits", *candidates, shift, histograms))
                search.append(by_segment("choose_digit", source.table, histograms, shift, searches))
            search.append(by_chunk("tally", *candidates, tallies))
        dense = source.buffer, source.chunks
        return [
            by_segment("guess_floor", source.buffer, source.table, *source.runs, samplings, floors),
            by_chunk("list_candidates", *dense, floors, listed, offsets, found),
            *search,
            by_chunk("emit", *candidates, offsets, tallies, *tables, positions, left.buffer),
            code.plan_pack(program, positions, string),
        ]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        return plan_placing(slot.program("topk", _DEFINES), slot, targets)

    def _sampling(self, size: int) -> tuple[int, int]:
        """How many values to sample, and the rank among them of the one that is the floor."""
        samples = min(size // 16, MAX_SAMPLES)
        expected = samples * self.leaves(size) / max(size, 1)
        return samples, max(math.ceil(expected + MARGIN * (math.sqrt(expected) + 1)), 1)
