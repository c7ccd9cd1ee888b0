"""dither, qsgd and natural_dither: magnitudes as shares of a norm, rounded at random to a grid.

QSGD is by Alistarh et al. (2017), and natural dithering by Horváth et al. (2019).
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.compression.stage_parts import measures
from jarilo.compression.stage_parts.draws import own_draws, round_at_random
from jarilo.compression.stage_parts.quantizer import (
    CODES,
    Grid,
    Quantizer,
    Scheme,
    as_real,
    as_whole,
    signed_codes,
    with_signs,
)
from jarilo.compression.stages.natural import power_levels, powers_of
from jarilo.compression.tree import Tree
from jarilo.compression.wire.outputs import Codes, Output, Values
from jarilo.devices import Launch, Program, Shape
from jarilo.errors import JariloTypeError
from jarilo.random import Stream

NORM = "norm"
MOST_LEVELS = 2**22 - 1  # With its sign, a code is then a whole number that float32 holds.


class _Dithering(Quantizer):
    """`levels` levels above zero, of which the last is the `p`-norm. They are evenly spaced."""

    levels: int
    p: float

    compressible_tensors_keys = (NORM, CODES)
    is_biased, inspected_output = False, NORM
    _scheme: ClassVar[Scheme] = Scheme.DITHER

    def __post_init__(self) -> None:
        self._keep("levels", validation.integer("levels", self.levels, most=MOST_LEVELS))
        is_infinite = isinstance(self.p, float) and self.p == math.inf
        self._keep("p", math.inf if is_infinite else validation.number("p", self.p, least=1))

    @abstractmethod
    def error_bound(self, size: int) -> float: ...

    @property
    def _bits(self) -> int:
        return 1 + self.levels.bit_length()

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {NORM: Values(1), CODES: Codes(shape, self._bits)}

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        x = as_real(x)
        norm = measures.norm_of(x, self.p)
        levels = self._round(np.asarray(np.abs(x) / (norm[0] or 1)), own_draws(params))
        return {NORM: norm, CODES: signed_codes(levels, x)}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        codes, norm = as_whole(encoded[CODES]), as_real(encoded[NORM]).reshape(())
        shares = self._shares(np.minimum(codes >> 1, self.levels), norm.dtype)
        return with_signs(shares * norm, codes)

    def _round(self, shares: NDArray[Any], draws: Stream) -> NDArray[Any]:
        return round_at_random(shares * shares.dtype.type(self.levels), draws)

    def _shares(self, levels: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.asarray(levels.astype(dtype) / dtype.type(self.levels))

    def _spread(self, size: int) -> float:
        """The most that sqrt(size) times the norm can be, as a multiple of the L2 norm."""
        return math.pow(size, 1 / min(self.p, 2))

    def _grid(self, slot: Slot) -> Grid:
        return Grid(self._scheme, self.levels, self._bits, slot.values(NORM).buffer)

    def _plan_measure(self, program: Program, slot: Slot, source: Segments) -> list[Launch]:
        return measures.plan_norms(program, source, self.p, slot.values(NORM).buffer)


@dataclass(frozen=True)
class Dither(_Dithering):
    """Standard dithering. Values are rebuilt with the norm as the codec `norm` delivers it."""

    levels: int
    p: float = math.inf
    norm: Tree | None = None

    name, legend = "dither", "Standard dithering"
    examples = ("dither(1)",)

    def __post_init__(self) -> None:
        super().__post_init__()
        norm = Tree(self.norm) if isinstance(self.norm, Stage) else self.norm
        if norm is not None and not isinstance(norm, Tree):
            raise JariloTypeError(f"norm must be a stage, such as natural, not {norm!r}")
        self._keep("norm", None if str(norm) == "identity" else norm)

    @property
    def branches(self) -> Mapping[str, Tree]:
        return {} if self.norm is None else {NORM: self.norm}

    def error_bound(self, size: int) -> float:
        ratio = self._spread(size) / self.levels
        return min(ratio**2 / 4, ratio)


@dataclass(frozen=True)
class QSGD(_Dithering):
    """Standard dithering by the L2 norm, with the bound of its paper."""

    levels: int

    name, legend = "qsgd", "QSGD"
    examples = ("qsgd(1)",)
    p = 2.0

    def error_bound(self, size: int) -> float:
        return min(size / self.levels**2, math.sqrt(size) / self.levels)


@dataclass(frozen=True)
class NaturalDither(_Dithering):
    """Each level is half of the next."""

    levels: int
    p: float = math.inf

    name, legend = "natural_dither", "Natural dithering"
    examples = ("natural_dither(1)",)
    _scheme = Scheme.NATURAL_DITHER

    def error_bound(self, size: int) -> float:
        ratio = math.ldexp(self._spread(size), 1 - self.levels)
        return 1 / 8 + ratio * min(1, ratio)

    def _round(self, shares: NDArray[Any], draws: Stream) -> NDArray[Any]:
        return power_levels(shares, 1 - self.levels, draws)

    def _shares(self, levels: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        return powers_of(levels, 1 - self.levels, dtype)
