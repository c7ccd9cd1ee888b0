"""The stages for the indices of split_small: pack_indices, its default, and difference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.compression.wire.elias_fano import EliasFano
from jarilo.compression.wire.message import words_for
from jarilo.compression.wire.outputs import Codes, Integers, Output
from jarilo.devices import Array, Launch, Shape
from jarilo.errors import JariloTypeError, JariloValueError

DIFFERENCES, PACKED = "difference_between_integers", "packed_indices"
_HEAD = 2  # words: the count, and the last index plus 1


class _OnIntegers(Stage):
    takes_integers = any_length = contracts_unaided = True
    is_biased = False

    def error_bound(self, size: int) -> float:
        return 0.0

    def _checked(self, x: NDArray[Any]) -> NDArray[Any]:
        if x.dtype.kind not in "iu":
            raise JariloTypeError(f"{self.name} takes integers, not {x.dtype}")
        if x.ndim != 1:
            raise JariloValueError(f"{self.name} takes a vector, not shape {x.shape}")
        return x


class DifferenceBetweenIntegers(_OnIntegers):
    name = "difference"
    compressible_tensors_keys = (DIFFERENCES,)
    decode_needs_input_shape = False

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {DIFFERENCES: Integers(shape)}

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        return {DIFFERENCES: np.diff(self._checked(x), prepend=x.dtype.type(0))}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        return np.cumsum(encoded[DIFFERENCES], dtype=encoded[DIFFERENCES].dtype)

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        arguments = source.buffer, source.chunks, source.table, slot.values(DIFFERENCES).buffer
        return [slot.program("indices").plan("subtract", *arguments, groups=source.chunk_count)]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        plan = slot.program("indices").plan
        steps, into = slot.values(DIFFERENCES), targets[0].values
        terms = steps.buffer, steps.chunks, Array.zeros(steps.chunk_count, np.uint32)
        return [
            plan("sum_chunks", *terms, groups=steps.chunk_count),
            plan("accumulate", *terms, steps.table, into.buffer, groups=steps.chunk_count),
        ]


class PackIndices(_OnIntegers):
    """Rising indices, however many, in the code of Elias and Fano."""

    name, takes_only = "pack_indices", "indices"

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {PACKED: Codes(_HEAD + words_for(2 * math.prod(shape)), 32)}

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        if (self._checked(x)[:1] < 0).any() or (x[1:] <= x[:-1]).any():
            raise JariloValueError("pack_indices takes rising indices")
        if not x.size:
            return {PACKED: np.zeros(_HEAD, np.uint32)}
        code = EliasFano(x.size, int(x[-1]) + 1)
        head = np.array([code.count, code.size], np.uint32)
        return {PACKED: np.concatenate([head, code.pack(x.astype(np.intp))])}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        words, indices = encoded[PACKED].astype(np.uint32), np.zeros(self._needed(shape), np.int32)
        code = EliasFano(*words[:_HEAD].tolist())
        if code.count:
            if code.count > min(code.size, indices.size) or words_for(code.bits) > words.size:
                raise JariloValueError("the message is malformed: it has too many indices")
            indices[: code.count] = code.unpack(words[_HEAD:][: words_for(code.bits)])
        return indices

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        arguments = source.buffer, source.chunks, source.table, *slot.codes(PACKED)
        return [slot.program("indices").plan("pack_indices", *arguments, groups=source.chunk_count)]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        into = targets[0].values
        arguments = *slot.codes(PACKED), into.buffer, into.chunks, into.table
        return [slot.program("indices").plan("unpack_indices", *arguments, groups=into.chunk_count)]
