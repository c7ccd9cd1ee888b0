"""bernoulli(p): with probability p a tensor is sent, divided by p. Otherwise nothing of it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.arithmetic import scaled
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.compression.wire.outputs import Output, Values
from jarilo.devices import Launch, Shape

KEY = "values"


@dataclass(frozen=True)
class Bernoulli(Stage):
    name, legend = "bernoulli", "Lazy"
    examples = ("bernoulli(0.1)",)
    compressible_tensors_keys = (KEY,)
    is_biased, contracts_unaided = False, True
    p: float

    def __post_init__(self) -> None:
        self._keep("p", validation.number("p", self.p, least=1e-6, most=1))

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {KEY: Values(math.prod(shape), varies=True)}

    def error_bound(self, size: int) -> float:
        return 1 / self.p - 1

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        is_sent = int(params.own.words(1)[0]) < self._threshold
        return {KEY: scaled(x.ravel()[: x.size * is_sent], self._factor(params.contracts))}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        shape = self._needed(shape)
        values = encoded[KEY]
        is_sent = values.size == math.prod(shape)
        return values.reshape(shape) if is_sent else np.zeros(shape, values.dtype)

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        plan, counts = slot.program("sampling").plan, slot.counts
        coin = slot.message, slot.first_block, self._threshold
        values = source.buffer, source.chunks, self._factor(slot.contracts), slot.values(KEY).buffer
        return [
            plan("toss_coins", *coin, source.table, counts.size, counts, groups=1),
            plan("copy_sent", counts, *values, groups=source.chunk_count),
        ]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        plan, left = slot.program("sampling").plan, slot.values(KEY)
        sent = slot.message, slot.counts, left.table, left.buffer
        return [
            plan("add_sent", *sent, weight, into.buffer, into.chunks, groups=into.chunk_count)
            for into, weight in targets
        ]

    @property
    def _threshold(self) -> int:
        return round(self.p * 2**32)

    def _factor(self, contracts: bool) -> float:
        return 1 if contracts else 2**32 / self._threshold
