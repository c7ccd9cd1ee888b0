"""identity: leaves every value as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from jarilo.compression.outputs import Output, Values
from jarilo.compression.params import Params
from jarilo.compression.segments import Segments
from jarilo.compression.slot import Slot, Target
from jarilo.compression.stage import Stage, Tensors
from jarilo.devices import Launch, Shape

KEY = "identity_values"


@dataclass(frozen=True)
class Identity(Stage):
    name = "identity"
    compressible_tensors_keys = (KEY,)
    sees_shape = commutes_with_sum = contracts_unaided = reads_joined = True
    is_biased = uses_shape = decode_needs_input_shape = False

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {KEY: Values(shape)}

    def error_bound(self, size: int) -> float:
        return 0.0

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        return {KEY: x}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        return encoded[KEY]

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        return slot.passes.join(source, slot.values(KEY))

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        return slot.passes.add(slot.values(KEY), targets)
