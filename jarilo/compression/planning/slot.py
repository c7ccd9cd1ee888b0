"""Slot: a stage's place in a planned tree, with the Arrays that its kernels read and write."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jarilo.compression import params
from jarilo.compression.planning.segments import Segments
from jarilo.compression.stage import AdaptiveStage
from jarilo.compression.wire.elias_fano import EliasFano
from jarilo.compression.wire.layout import COUNT, Layout, Node
from jarilo.compression.wire.sections import CodeSection, PositionSection, ValueSection
from jarilo.devices import Array, Device, KernelDevice, Program
from jarilo.devices.source import Defines
from jarilo.random import Purpose

if TYPE_CHECKING:
    from jarilo.compression.planning.passes import Passes

# Of every stage's kernels: their random stream, and that no float16 reaches them.
_DEFINES = {"PURPOSE": int(Purpose.CODEC), "HALF": False}


class Target(NamedTuple):
    """Values to which a decoder adds `weight` times its result."""

    values: Segments
    weight: float = 1.0


class Replaced(Target):
    """Values that become just that, or NaN for a void message. Only a first target may be one."""


class Slot:
    """`state` and `reports` have a flat Array for each name: the segments' parts end to end."""

    def __init__(
        self, node: Node, passes: Passes, device: Device, state: Mapping[str, Array]
    ) -> None:
        layout, self.passes = passes.layout, passes
        self.node, self.stage, self.shapes, self.sizes = node, node.stage, node.shapes, node.sizes
        self.device, self.dtype, self.contracts = device, layout.dtype, layout.contracts
        self.message = passes.message  # all its words
        self.first_block = params.first_block(node.index)  # of its random streams
        prefix = f"{node.index}/"
        self.state = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
        self.reports: dict[str, Array] = {}
        if isinstance(self.stage, AdaptiveStage):
            shapes = [self.stage.report_shapes(shape) for shape in self.shapes]
            for name in shapes[0]:
                size = sum(math.prod(own[name]) for own in shapes)
                self.reports[name] = Array.zeros(size, self.dtype)
        self._values = {
            key: self._place_values(key)
            for key, section in node.sections.items()
            if isinstance(section, ValueSection)
        }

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
        if key in self.node.children:
            return Segments.zeros(sizes, dtype, self.device)
        flat = self.words(key)
        flat.dtype, flat.shape = dtype, (sum(sizes),)
        return Segments.within(flat, sizes, self.device)


def initial_state(layout: Layout) -> dict[str, Array]:
    """The state of all adaptive stages, under names such as "0/level"."""
    state = {}
    for node in layout.nodes:
        if isinstance(node.stage, AdaptiveStage) and node.sections:
            parts = [node.stage.initial_state(shape) for shape in node.shapes]
            for name in parts[0]:
                flat = np.concatenate([np.ravel(part[name]) for part in parts])
                state[f"{node.index}/{name}"] = Array(flat.astype(layout.dtype))
    return state
