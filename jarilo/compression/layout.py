"""Layout: a tree applied to tensors of known shapes, and where its outputs lie in a message."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jarilo.compression import message
from jarilo.compression.message import Words
from jarilo.compression.outputs import Values
from jarilo.compression.sections import Section, ValueSection, section_for
from jarilo.compression.segments import Sizes
from jarilo.compression.stage import Stage
from jarilo.compression.tree import Tree
from jarilo.devices import Shape
from jarilo.errors import JariloValueError

# The output of a stage that is scaled to contract: <x, C(x)> / |C(x)|^2 for each segment.
GAIN = "<gain>"


@dataclass
class Node:
    """A stage with the shapes of its segments. Each output has either a place or a child."""

    stage: Stage
    index: int  # in the order of `Layout.nodes`
    shapes: tuple[Shape, ...]
    sections: dict[str, Section] = field(default_factory=dict)
    places: dict[str, slice] = field(default_factory=dict)  # in words
    children: dict[str, Node] = field(default_factory=dict)

    @property
    def sizes(self) -> Sizes:
        return tuple(map(math.prod, self.shapes))

    @property
    def linear_output(self) -> str | None:
        """Its one output, if senders with the same seed may add that up and decode the sum."""
        if not self.stage.commutes_with_sum or len(self.sections) != 1:
            return None
        ((key, section),) = self.sections.items()
        return key if isinstance(section, ValueSection) else None


class Layout:
    """A message is the header, and then the outputs that no stage takes, depth first.

    `shape` is that of the whole, and `shapes` those of its segments. If it `contracts`, as error
    feedback needs, no stage amplifies its input.
    """

    def __init__(
        self,
        tree: Tree,
        shape: Shape,
        shapes: Sequence[Shape],
        dtype: np.dtype[Any],
        *,
        contracts: bool = False,
    ) -> None:
        message.check_shape(shape)
        self.tree, self.shape, self.dtype, self.contracts = tree, shape, dtype, contracts
        self.words = self.header_words = message.header_words(shape)
        self.payload_bits = 0
        self.nodes: list[Node] = []
        self.root = self._add(tree, tuple(shapes), contracts)

    def header(self, seed: int = 0, sender: int = 0) -> message.Header:
        has_gains = any(GAIN in node.sections for node in self.nodes)
        shapes = message.fingerprint_of_shapes(self._shapes_that_matter())
        return message.Header(
            self.tree.fingerprint, shapes, self.dtype, self.shape, has_gains, seed, sender
        )

    def check(self, words: Words) -> None:
        """Raise if no encoder could have written these words after this layout's header."""
        if words.size != self.words:
            raise JariloValueError(
                f"the message is malformed: {self.tree} makes {4 * self.words:,} bytes "
                f"of shape {self.shape}, not {words.nbytes:,}"
            )
        if not words[message.FORMAT_WORD] & message.VOID_FLAG:
            for node in self.nodes:
                for key, place in node.places.items():
                    node.sections[key].check(words[place])

    def _add(self, tree: Tree, shapes: tuple[Shape, ...], contracts: bool) -> Node:
        stage, sizes = tree.stage, tuple(map(math.prod, shapes))
        node = Node(stage, len(self.nodes), shapes if stage.sees_shape else _flat(sizes))
        self.nodes.append(node)
        if not any(sizes):
            return node
        outputs = [stage.outputs(shape) for shape in node.shapes]
        if contracts and not stage.contracts_unaided:
            outputs, contracts = [{GAIN: Values(1), **own} for own in outputs], False
        for key in outputs[0]:
            section = section_for([own[key] for own in outputs], sizes, self.dtype)
            message.check_padded_size(sum(section.sizes), stage)
            node.sections[key] = section
            if key in tree.children:
                node.children[key] = self._add(tree.children[key], section.shapes, contracts)
            else:
                start = self.words + -self.words % section.alignment
                self.words = start + section.words
                self.payload_bits += section.bits
                node.places[key] = slice(start, self.words)
        return node

    def _shapes_that_matter(self) -> tuple[Shape, ...]:
        """A receiver need know only the sizes, unless some stage's outputs depend on more."""
        if self.root.stage.sees_shape and any(s.uses_shape for s in self.tree.stages()):
            return self.root.shapes
        return _flat(self.root.sizes)


def _flat(sizes: Sizes) -> tuple[Shape, ...]:
    return tuple((size,) for size in sizes)
