"""EncoderComposer: builds a tree of stages in Python, where a spec would spell it."""

from __future__ import annotations

from jarilo.compression import declarations
from jarilo.compression.codec import CodecLike, as_tree
from jarilo.compression.stage import Stage
from jarilo.compression.tensor_encoding.encoder import Encoder
from jarilo.compression.tree import Tree
from jarilo.errors import JariloValueError


class _OutputError(JariloValueError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it.


class EncoderComposer:
    """One node of a tree under construction."""

    def __init__(self, stage: Stage) -> None:
        declarations.check_declarations(stage)
        self.stage = stage
        self.children: dict[str, EncoderComposer] = {}
        # A stage's arguments may attach others, as dither's norm does. Indices are left as they
        # are, for a child to take; a message packs them if none does.
        self._given = {
            key: Encoder.of(tree)
            for key, tree in self.stage.branches.items()
            if not tree.stage.takes_integers
        }

    def add_child(self, stage: Stage, key: str) -> EncoderComposer:
        """Attach `stage` to this node's output `key`. Returns the child."""
        child = EncoderComposer(stage)
        self._attach(child, key)
        return child

    def add_parent(self, stage: Stage, key: str) -> EncoderComposer:
        """Attach this node to the output `key` of `stage`. Returns the parent."""
        parent = EncoderComposer(stage)
        parent._attach(self, key)
        return parent

    def make(self) -> Encoder:
        """The Encoder from this node down, so call it on the root."""
        children = {key: child.make() for key, child in self.children.items()}
        return Encoder(self.stage, self._given | children)

    @property
    def tree(self) -> Tree:
        return self.make().tree

    def _attach(self, child: EncoderComposer, key: str) -> None:
        name, keys = self.stage.name, self.stage.compressible_tensors_keys
        if key not in keys:
            options = " or ".join(keys) or "no output"
            raise _OutputError(f"a stage can take {options} of {name}, not {key!r}")
        if key in self.children or key in self._given:
            raise _OutputError(f"{key} of {name} is taken already")
        self.children[key] = child


def as_encoder(codec: CodecLike) -> Encoder:
    """The Encoder of anything that stands for a codec, such as a spec."""
    if isinstance(codec, Stage):
        codec = EncoderComposer(codec)
    if isinstance(codec, EncoderComposer):
        return codec.make()
    return codec if isinstance(codec, Encoder) else Encoder.of(as_tree(codec))
