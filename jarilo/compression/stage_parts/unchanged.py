"""Unchanged: the base of the stages whose one output is decoded as it is."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.compression.wire.outputs import Output, Values
from jarilo.devices import Launch, Shape


class Unchanged(Stage):
    sees_shape = commutes_with_sum = contracts_unaided = any_length = can_replace = True
    uses_shape = decode_needs_input_shape = False

    @property
    def key(self) -> str:
        return self.compressible_tensors_keys[0]

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {self.key: Values(shape)}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        return encoded[self.key]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        return slot.passes.add(slot.values(self.key), targets)
