"""The kinds of output that a stage can declare for one tensor."""

import math
from dataclasses import dataclass

from jarilo import validation
from jarilo.devices import Shape


@dataclass(frozen=True)
class Output:
    shape: int | Shape

    @property
    def dimensions(self) -> Shape:
        return self.shape if isinstance(self.shape, tuple) else (self.shape,)

    @property
    def size(self) -> int:
        return math.prod(self.dimensions)


@dataclass(frozen=True)
class Values(Output):
    """Floats of the input's type. They go to a further stage, or are sent as they are."""


@dataclass(frozen=True)
class Codes(Output):
    """Whole numbers below 2^bits, of any type, which are sent in `bits` bits each."""

    bits: int

    def __post_init__(self) -> None:
        validation.integer("the bits of a code", self.bits, least=1, most=32)


@dataclass(frozen=True)
class Positions(Output):
    """Rising indices into the flat input, which are sent in little more than their entropy."""
