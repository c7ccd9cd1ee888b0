"""bitpack(input_bits): floats that hold whole numbers below 2^input_bits, packed into words."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.compression.stage_parts.quantizer import Grid, Quantizer, Scheme, as_real
from jarilo.compression.wire.outputs import Codes, Output
from jarilo.compression.wire.sections import pack_codes, unpack_codes
from jarilo.devices import Array, Launch, Program, Shape
from jarilo.errors import JariloValueError

WORDS, TYPE = "bitpacked_values", "dummy_type_value"


@dataclass(frozen=True)
class Bitpack(Quantizer):
    """TF-MOT's Bitpacking. Its own layout is `word_bits=28`, which runs on the host.

    A message's header holds the type. Outside one, a type other than float32 is an output.
    """

    input_bits: int
    word_bits: int = 32

    name = "bitpack"
    examples = ("bitpack(8)",)
    compressible_tensors_keys = ()
    contracts_unaided = decode_needs_input_shape = has_fixed_range = True
    is_biased = any_length = False

    def __post_init__(self) -> None:
        self._keep("input_bits", validation.integer("input_bits", self.input_bits, most=16))
        word_bits = validation.integer("word_bits", self.word_bits)
        self._keep("word_bits", validation.choice("word_bits", word_bits, (28, 32)))

    @property
    def has_kernels(self) -> bool:
        return self.word_bits == 32 and super().has_kernels

    def error_bound(self, size: int) -> float:
        return 0.0

    def is_idle_after(self, stage: Stage, codes: Codes) -> bool:
        if self.input_bits < codes.bits:
            raise JariloValueError(f"{self} cannot hold the {codes.bits} bits of {stage}")
        return not self.has_own_numpy_code

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {WORDS: Codes((self._word_count(math.prod(shape)), 1), 32)}

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        values = as_real(x).ravel()
        if not ((values >= 0) & (values <= self._largest) & (values == np.floor(values))).all():
            raise self._misfit()
        words: NDArray[Any] = pack_codes(values, self.input_bits)
        if self.word_bits != 32:  # The same stream of bits, cut at other places
            stream = np.pad(words, (0, 1))
            words = unpack_codes(stream, self.word_bits, self._word_count(values.size))
            words = words.astype(np.int32)
        dtype = np.asarray(x).dtype
        is_typed = "step" not in params and dtype != np.float32
        return {WORDS: words.reshape(-1, 1), **({TYPE: np.zeros((), dtype)} if is_typed else {})}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        shape = self._needed(shape)
        words, size = np.ravel(encoded[WORDS]).astype(np.uint32), math.prod(shape)
        if words.size != self._word_count(size):
            raise JariloValueError(
                f"{self} packs {size:,} values into {self._word_count(size):,} words, "
                f"not {words.size:,}"
            )
        if self.word_bits != 32:
            words = pack_codes(words & np.uint32(2**self.word_bits - 1), self.word_bits)
        dtype = np.asarray(encoded[TYPE]).dtype if TYPE in encoded else np.float32
        return unpack_codes(words, self.input_bits, size).astype(dtype).reshape(shape)

    @property
    def _largest(self) -> int:
        return (1 << self.input_bits) - 1

    def _word_count(self, size: int) -> int:
        return -(-size * self.input_bits // self.word_bits)

    def _misfit(self) -> JariloValueError:
        return JariloValueError(f"{self} takes only whole numbers from 0 to {self._largest}")

    def _grid(self, slot: Slot) -> Grid:
        return Grid(Scheme.WHOLE, self._largest, self.input_bits, key=WORDS)

    def _plan_measure(self, program: Program, slot: Slot, source: Segments) -> list[Launch]:
        misfits = Array.zeros(source.chunk_count, np.uint32)
        arguments = slot.message, self._largest, source.chunks, source.buffer, misfits

        def refuse_misfits() -> None:
            """A kernel cannot raise, so the host waits for what it finds."""
            if misfits.numpy().any():
                raise self._misfit()

        return [program.plan("find_misfits", *arguments, groups=source.chunk_count), refuse_misfits]
