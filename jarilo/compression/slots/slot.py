"""Slot: a stage's place in a planned tree, with the Arrays that its kernels read and write."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jarilo.compression.params import Params, first_block
from jarilo.compression.slots.passes import Passes
from jarilo.compression.slots.segments import Segments
from jarilo.compression.wire.elias_fano import EliasFano
from jarilo.compression.wire.message import SEED_WORD, SENDER_WORD, STEP_WORD
from jarilo.compression.wire.sections import CodeSection, PositionSection, Section, ValueSection
from jarilo.compression.wire.sizes import Sizes
from jarilo.devices import Array, Device, KernelDevice, Program, Shape
from jarilo.devices.source import Defines
from jarilo.random import Purpose

# The output of a stage that is scaled to contract: <x, C(x)> / |C(x)|^2 for each segment.
GAIN = "<gain>"
# The output of a stage whose others vary: their length in each segment.
COUNT = "<count>"
# Of every stage's kernels: their random stream, and that no float16 reaches them.
_DEFINES = {"PURPOSE": int(Purpose.CODEC), "HALF": False}


@dataclass
class Outputs:
    """A stage's segments and outputs. An output that has no place goes to a further stage."""

    index: int  # in the tree, depth first
    shapes: tuple[Shape, ...]
    dtype: np.dtype[Any]
    contracts: bool
    sections: dict[str, Section] = field(default_factory=dict)
    places: dict[str, slice] = field(default_factory=dict)  # in words of the message
    shrinks: bool = False  # its input, if that is near the largest float

    @cached_property
    def sizes(self) -> Sizes:
        return tuple(map(math.prod, self.shapes))


class Slot:
    """`state` and `reports` have a flat Array for each name: the segments' parts end to end."""

    def __init__(
        self, node: Outputs, passes: Passes, device: Device, state: Mapping[str, Array]
    ) -> None:
        self.node, self.shapes, self.sizes = node, node.shapes, node.sizes
        self.device, self.dtype, self.contracts = device, node.dtype, node.contracts
        self.passes, self.message = passes, passes.message  # all its words
        self.first_block = first_block(node.index)  # of its random streams
        prefix = f"{node.index}/"
        self.state = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
        self.reports: dict[str, Array] = {}
        self._values = {
            key: self._place_values(key)
            for key, section in node.sections.items()
            if isinstance(section, ValueSection)
        }

    def params(self, tensor: int, own: Mapping[str, Any]) -> Params:
        """For numpy code, while the message is made or read."""
        header = self.message.mem[: SENDER_WORD + 1].tolist()
        return Params(
            own,
            seed=header[SEED_WORD + 1] << 32 | header[SEED_WORD],
            step=header[STEP_WORD],
            sender=header[SENDER_WORD],
            tensor=tensor,
            stage=self.node.index,
            contracts=self.contracts,
        )

    def values(self, key: str) -> Segments:
        """Values or Integers, without gaps: in the message, or where a further stage reads them."""
        return self._values[key]

    @property
    def counts(self) -> Array:
        """For each segment, the length of the outputs that vary. A decoder must not trust it."""
        return self._values[COUNT].buffer.view(0, (len(self.sizes),))

    def words(self, key: str) -> Array:
        """The words of an output that lies in the message."""
        place = self.node.places[key]
        return self.message.view(place.start, (place.stop - place.start,))

    def codes(self, key: str) -> tuple[Array, Array]:
        """An output of Codes: its words, and the first word of each segment among them."""
        section = self.node.sections[key]
        assert isinstance(section, CodeSection)
        return self.words(key), Array(np.array(section.starts, np.int32))

    def positions(self, key: str) -> tuple[Array, EliasFano]:
        """An output of Positions: its words, and their code, which counts through all segments."""
        section = self.node.sections[key]
        assert isinstance(section, PositionSection)
        return self.words(key), section.code

    def program(self, source: str, defines: Defines | None = None) -> Program:
        assert isinstance(self.device, KernelDevice)
        return Program(self.device, source, {**_DEFINES, **(defines or {})}, self.dtype)

    def _place_values(self, key: str) -> Segments:
        sizes, dtype = self.node.sections[key].sizes, self.node.sections[key].dtype
        if key not in self.node.places:
            return Segments.zeros(sizes, dtype, self.device)
        flat = self.words(key)
        flat.dtype, flat.shape = dtype, (sum(sizes),)
        return Segments.within(flat, sizes, self.device)
