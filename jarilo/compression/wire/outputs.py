"""The kinds of output that a stage can declare for one tensor."""

import math
from dataclasses import dataclass, field

from jarilo import validation
from jarilo.devices import Shape


@dataclass(frozen=True)
class Output:
    """If it `varies`, `shape` is the most that it holds, and all that vary have one length."""

    shape: int | Shape
    varies: bool = field(default=False, kw_only=True)

    @property
    def dimensions(self) -> Shape:
        return self.shape if isinstance(self.shape, tuple) else (self.shape,)

    @property
    def size(self) -> int:
        return math.prod(self.dimensions)


class Values(Output):
    """Floats of the input's type. They go to a further stage, or are sent as they are."""


class Integers(Output):
    """Values of int32. They go to a stage that takes integers, or are sent as they are."""


@dataclass(frozen=True)
class Codes(Output):
    """Whole numbers below 2^bits, of any type, which are sent in `bits` bits each."""

    bits: int
    double_bits: int | None = None  # in a message of float64, if other

    def __post_init__(self) -> None:
        validation.integer("the bits of a code", self.bits, least=1, most=32)


class Positions(Output):
    """Rising indices into the flat input, which are sent in little more than their entropy."""
