"""Layout: a tree applied to tensors of known shapes, and where its outputs lie in a message."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jarilo.compression.slots.slot import COUNT, GAIN, Outputs
from jarilo.compression.stage import STAGES, Stage
from jarilo.compression.tree import Tree
from jarilo.compression.wire import message
from jarilo.compression.wire.message import Words
from jarilo.compression.wire.outputs import Integers, Values
from jarilo.compression.wire.sections import Piece, PositionSection, ValueSection, section_for
from jarilo.devices import Shape
from jarilo.errors import JariloValueError


@dataclass(kw_only=True)
class Node(Outputs):
    """A stage in a layout. Each output has either a place or a child."""

    stage: Stage
    children: dict[str, Node] = field(default_factory=dict)

    @property
    def linear_output(self) -> str | None:
        """Its one output, if senders with the same seed may add that up and decode the sum."""
        # A user's stage may need the count of summands, which a planned decoder is not told.
        if not (self.stage.commutes_with_sum and self.stage.has_kernels) or len(self.sections) != 1:
            return None
        ((key, section),) = self.sections.items()
        return key if type(section) is ValueSection else None


class Layout:
    """A message is the header, and then the outputs that no stage takes, depth first.

    Those that vary in length, or stem from such, come last, as the `pieces` of a tail (tail.py).
    `words` and the places are then those in a device's memory, and `payload_bits` omits the tail.

    `shape` is that of the whole, and `shapes` those of its segments. If it `contracts`, as error
    feedback needs, no stage amplifies its input. If the input is `clipped` already, the leading
    clip stages get no node, which makes no difference to a receiver.
    """

    def __init__(
        self,
        tree: Tree,
        shape: Shape,
        shapes: Sequence[Shape],
        dtype: np.dtype[Any],
        *,
        contracts: bool = False,
        clipped: bool = False,
    ) -> None:
        message.check_shape(shape)
        self.tree, self.shape, self.dtype, self.contracts = tree, shape, dtype, contracts
        self.words = self.header_words = message.header_words(shape)
        self.payload_bits = 0
        self.nodes: list[Node] = []
        self._in_tail: list[tuple[Node, str]] = []
        self._first_index, start = _after_clips(tree) if clipped else (0, tree)
        self.root = self._add(start, tuple(shapes), contracts, varies=False)

        count = sum(len(node.sections[key].pieces(0)) for node, key in self._in_tail)
        self.lengths = slice(self.words, self.words + count)
        self.words += count
        self.pieces = [piece for output in self._in_tail for piece in self._place(*output)]

    @property
    def varies(self) -> bool:
        return bool(self.pieces)

    @property
    def may_shrink(self) -> bool:
        return any(node.shrinks for node in self.nodes)

    def header(self, seed: int = 0, sender: int = 0) -> message.Header:
        has_gains = any(GAIN in node.sections for node in self.nodes)
        shapes = message.fingerprint_of_shapes(self._shapes_that_matter())
        return message.Header(
            self.tree.fingerprint, shapes, self.dtype, self.shape, has_gains, seed, sender
        )

    def check(self, words: Words) -> None:
        """Raise if no encoder could have written these words after this layout's header."""
        lengths = words[self.lengths].tolist()
        if words.size != (expected := self.lengths.stop + sum(lengths)):
            raise JariloValueError(
                f"the message is malformed: {self.tree} makes {4 * expected:,} bytes "
                f"of shape {self.shape}, not {words.nbytes:,}"
            )
        if any(length > piece.words for length, piece in zip(lengths, self.pieces, strict=True)):
            raise JariloValueError("the message is malformed: a part is longer than its tensor")
        if message.is_shrunk(words) and not self.may_shrink:
            raise JariloValueError(
                f"the message is malformed: no encoder writes a shrunk one of {self.tree}"
            )
        if not message.is_void(words):
            for node in self.nodes:
                for key, place in node.places.items():
                    if isinstance(section := node.sections[key], PositionSection):
                        section.unpack(self._words_at(place, words))

    def _words_at(self, place: slice, words: Words) -> Words:
        """What a device's memory would hold at a place that is one piece, or not in the tail."""
        end = self.lengths.stop
        for piece, length in zip(self.pieces, words[self.lengths].tolist(), strict=True):
            if piece.start == place.start and piece.words:
                return np.pad(words[end : end + length], (0, piece.words - length))
            end += length
        return words[place]

    def _add(self, tree: Tree, shapes: tuple[Shape, ...], contracts: bool, varies: bool) -> Node:
        stage, index = tree.stage, self._first_index + len(self.nodes)
        shapes = shapes if stage.sees_shape else _flat(shapes)
        node = Node(index, shapes, self.dtype, self.contracts, stage=stage)
        self.nodes.append(node)
        if not any(node.sizes):
            return node
        # One rotation makes room for any later ones. A fixed range would cut off more than that.
        is_limited = any(later.has_fixed_range for later in tree.stages())
        node.shrinks = stage.needs_headroom and not (self.may_shrink or is_limited)
        outputs = [stage.outputs(shape) for shape in node.shapes]
        if any(output.varies for output in outputs[0].values()):
            outputs = [{COUNT: Integers(1), **own} for own in outputs]
        if contracts and self._needs_gain(stage):
            outputs, contracts = [{GAIN: Values(1), **own} for own in outputs], False
        for key, output in outputs[0].items():
            section = section_for([own[key] for own in outputs], node.sizes, self.dtype)
            message.check_padded_size(sum(section.sizes), stage)
            node.sections[key], in_tail = section, varies or output.varies
            if key in tree.children:
                child = tree.children[key]
                node.children[key] = self._add(child, section.shapes, contracts, in_tail)
            elif in_tail:
                self._in_tail.append((node, key))
            else:
                self._place(node, key)
                self.payload_bits += section.bits * (key != COUNT)
        return node

    def _needs_gain(self, stage: Stage) -> bool:
        if stage.clips:  # The leading ones come before the feedback.
            return not all(node.stage.clips for node in self.nodes)
        return not stage.contracts_unaided

    def _place(self, node: Node, key: str) -> list[Piece]:
        section = node.sections[key]
        start = self.words + -self.words % section.alignment
        self.words = start + section.words
        node.places[key] = slice(start, self.words)
        return section.pieces(start)

    def _shapes_that_matter(self) -> tuple[Shape, ...]:
        """A receiver need know only the sizes, unless some stage's outputs depend on more."""
        node: Node | None = self.root
        while node is not None and node.stage.sees_shape:
            if node.stage.uses_shape:
                return self.root.shapes
            node = next(iter(node.children.values()), None)
        return _flat(self.root.shapes)


def _after_clips(tree: Tree) -> tuple[int, Tree]:
    """The first stage that is no clip. It keeps its index, which keys its random draws."""
    index = 0
    while tree.stage.clips:
        index, tree = index + 1, next(iter(tree.children.values()), Tree(STAGES["identity"]()))
    return index, tree


def _flat(shapes: Sequence[Shape]) -> tuple[Shape, ...]:
    return tuple((math.prod(shape),) for shape in shapes)
