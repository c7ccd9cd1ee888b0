"""sign: one bit for each value, which decodes to plus or minus the mean magnitude."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Tensors
from jarilo.compression.stage_parts import measures
from jarilo.compression.stage_parts.quantizer import (
    CODES,
    Grid,
    Quantizer,
    Scheme,
    as_real,
    as_whole,
    with_signs,
)
from jarilo.compression.wire.outputs import Codes, Output, Values
from jarilo.devices import Launch, Program, Shape

SCALE = "scale"


@dataclass(frozen=True)
class Sign(Quantizer):
    """The scaled sign of Karimireddy et al. (2019). No other scale gives a smaller error.

    Gradients are rotated before it, unless `rotate` is false. A lone Codec rotates nothing.
    """

    name = "sign"
    contracts_unaided, inspected_output = True, SCALE

    rotate: bool = True

    def __post_init__(self) -> None:
        self._keep("rotate", validation.switch("rotate", self.rotate))

    @property
    def needs_even_values(self) -> bool:  # type: ignore[override]
        return self.rotate

    def error_bound(self, size: int) -> float:
        return 1 - 1 / size

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {SCALE: Values(1), CODES: Codes(shape, 1)}

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        x = as_real(x)
        return {SCALE: measures.mean_magnitude_of(x), CODES: (x < 0).astype(x.dtype)}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        return with_signs(as_real(encoded[SCALE]).reshape(()), as_whole(encoded[CODES]))

    def _grid(self, slot: Slot) -> Grid:
        return Grid(Scheme.SIGN, 1, 1, slot.values(SCALE).buffer)

    def _plan_measure(self, program: Program, slot: Slot, source: Segments) -> list[Launch]:
        return measures.plan_mean_magnitudes(program, source, slot.values(SCALE).buffer)
