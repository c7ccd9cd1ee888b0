"""identity: leaves every value as it is. flatten: likewise, along one axis."""

import math
from typing import Any

from numpy.typing import NDArray

from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.compression.stage_parts.unchanged import Unchanged
from jarilo.compression.wire.outputs import Codes, Output, Values
from jarilo.devices import Launch, Shape


class Identity(Unchanged):
    name, legend = "identity", "Identical"
    compressible_tensors_keys = ("identity_values",)
    is_biased, reads_joined = False, True

    def error_bound(self, size: int) -> float:
        return 0.0

    def is_idle_after(self, stage: Stage, codes: Codes) -> bool:
        return not self.has_own_numpy_code

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        return {self.key: x}

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        return slot.passes.join(source, slot.values(self.key))


class Flatten(Identity):
    name = "flatten"
    compressible_tensors_keys = ("flattened_values",)
    decode_needs_input_shape = True

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {self.key: Values(math.prod(shape))}

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        return {self.key: x.ravel()}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        return encoded[self.key].reshape(self._needed(shape))
