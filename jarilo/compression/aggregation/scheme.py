"""Scheme: the checked settings by which workers compress and sum their gradients."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jarilo import validation
from jarilo.compression.aggregation import feedback as rules
from jarilo.compression.codec import CodecLike, as_tree
from jarilo.compression.training import completed
from jarilo.compression.tree import Tree
from jarilo.errors import JariloValueError
from jarilo.random import MAX_SEED


@dataclass(frozen=True)
class Scheme:
    given: Tree
    tree: Tree  # the one in use
    rule: type[rules.Rule]
    scope: str
    seed: int
    dense_steps: int
    dense_below: int

    @classmethod
    def of(
        cls,
        codec: CodecLike | None,
        feedback: str | None,
        *,
        scope: str,
        seed: int,
        dense_steps: int,
        dense_below: int,
        known: dict[str, type[rules.Rule]] = rules.RULES,
    ) -> Scheme:
        tree = as_tree("identity" if codec is None or codec == "none" else codec)
        _check_matrices(tree, 'scope "model"' if scope == "model" else None)
        return cls(
            tree,
            completed(tree),
            known[rules.resolve("none" if feedback is None else feedback, tree, known)],
            validation.choice("scope", scope, ["tensor", "model"]),
            validation.integer("seed", seed, least=0, most=MAX_SEED),
            validation.integer("dense_steps", dense_steps, least=0),
            validation.integer("dense_below", dense_below, least=0),
        )

    @property
    def is_joined(self) -> bool:
        return self.scope == "model"

    @property
    def warm_up(self) -> int:
        """How many steps are dense at the start."""
        return max(self.dense_steps, self.rule.least_dense_steps)

    def record(self) -> dict[str, Any]:
        """The settings in their one spelling, for a snapshot."""
        names = "scope", "seed", "dense_steps", "dense_below"
        plain = {name: getattr(self, name) for name in names}
        sent_as = {} if self.tree == self.given else {"sent_as": self.tree.spec}
        return {"codec": self.given.spec, "feedback": self.rule.name, **plain, **sent_as}

    def resuming(self, saved: Mapping[str, Any]) -> Scheme:
        """A run keeps the tree that it began with, whatever its spec is completed to today."""
        if saved.get("codec") != self.given.spec:
            return self
        return replace(self, tree=as_tree(saved.get("sent_as", self.given)))


def _check_matrices(tree: Tree, flattener: str | None) -> None:
    """`flattener` is what has made the tree's input flat, if anything has."""
    stage = tree.stage
    if flattener and stage.needs_matrices:
        raise JariloValueError(
            f"{stage} works on matrices, and {flattener} gives it flat values, "
            "on which it saves nothing: drop one of the two"
        )
    for key, child in tree.children.items():
        keeps_shape = stage.sees_shape and len(stage.outputs((2, 2))[key].dimensions) > 1
        _check_matrices(child, flattener or (None if keeps_shape else stage.name))
