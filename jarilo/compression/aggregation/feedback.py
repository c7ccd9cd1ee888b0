"""Feedback rules: what workers remember between steps. docs/compression.md has the formulas."""

from typing import ClassVar, cast

import numpy as np

from jarilo import validation
from jarilo.compression.aggregation.guard import Guard, Rates
from jarilo.compression.planning.pipeline import Pipeline
from jarilo.compression.slots.segments import Replaced, Segments, Target
from jarilo.compression.stage_parts.sparse import Sparsifier
from jarilo.compression.stages.identity import Identity
from jarilo.compression.tree import Tree
from jarilo.devices import Launch
from jarilo.errors import JariloValueError

DENSE = Tree(Identity())


class Rule:
    """No feedback; and the parts of a step, which each method plans, in their order.

    A worker's `values` are its gradient at first, then what it sends, and then the change to its
    `own` memory. `total` is the sum of all workers' decoded messages. Nothing is remembered until
    every check of the step has passed.

    Where the total is decoded only after that, its `unchecked_terms` must leave room for their sum.
    """

    name: ClassVar[str] = "none"
    # The names of what each worker keeps for itself, and of what all keep alike. Zero at first.
    own_memory: ClassVar[str | None] = None
    shared_memory: ClassVar[str | None] = None
    contracts: ClassVar[bool] = False
    needs_omega: ClassVar[bool] = False
    least_dense_steps: ClassVar[int] = 0
    # Whether its echo leaves in the values just what the message decodes to.
    echoes_message: ClassVar[bool] = False

    def __init__(
        self, guard: Guard, tree: Tree, sizes: tuple[int, ...], unchecked_terms: int = 0
    ) -> None:
        self.guard, self.tree, self.sizes = guard, tree, sizes
        self.unchecked_terms = unchecked_terms

    def offer(self, values: Segments, own: Segments) -> list[Launch]:
        return []

    def echo(
        self, pipeline: Pipeline, values: Segments, *others: Target, share: float = 1.0
    ) -> list[Launch]:
        """Decode the message, of which this `share` is the worker's own, also into `others`."""
        return pipeline.decode(*others) if others else []

    def check_own(self, values: Segments, own: Segments) -> list[Launch]:
        return []

    def check_total(self, total: Segments, shared: Segments) -> list[Launch]:
        return []

    def remember(self, values: Segments, own: Segments) -> list[Launch]:
        return []

    def conclude(self, result: Segments, total: Segments, shared: Segments) -> list[Launch]:
        """Leave in `result` what the optimizer is to use."""
        return [] if result is total else [self.guard.put(result, total)]


class ErrorFeedback(Rule):
    """Send C(gradient + residual), and keep what that leaves out as the next residual."""

    name, own_memory, contracts = "ef", "residual", True

    def offer(self, values: Segments, own: Segments) -> list[Launch]:
        return [self.guard.add(values, own, self._room)]

    def echo(
        self, pipeline: Pipeline, values: Segments, *others: Target, share: float = 1.0
    ) -> list[Launch]:
        return pipeline.decode(*others, Target(values, -share))

    def check_own(self, values: Segments, own: Segments) -> list[Launch]:
        return [] if only_selects(self.tree) else [self.guard.check(values, self._room)]

    def check_total(self, total: Segments, shared: Segments) -> list[Launch]:
        return [] if self.unchecked_terms else [self.guard.check(total)]

    def remember(self, values: Segments, own: Segments) -> list[Launch]:
        return [self.guard.put(own, values)]

    @property
    def _room(self) -> int:
        """A term is what was offered less the next residual, and both are checked: hence twice."""
        return 2 * self.unchecked_terms if self.unchecked_terms > 1 else 1


class EF21(Rule):
    """Send C(gradient - shift), and move the shift by that (Richtarik et al., 2021)."""

    name, own_memory, shared_memory = "ef21", "shift", "shift_sum"
    contracts, least_dense_steps, echoes_message = True, 1, True

    @property
    def rates(self) -> Rates:
        return 1

    def offer(self, values: Segments, own: Segments) -> list[Launch]:
        return [self.guard.put(values, own, -1, base=values)]

    def echo(
        self, pipeline: Pipeline, values: Segments, *others: Target, share: float = 1.0
    ) -> list[Launch]:
        if not others:
            return pipeline.decode(Replaced(values, share))
        return [*pipeline.clear(values), *pipeline.decode(*others, Target(values, share))]

    def check_own(self, values: Segments, own: Segments) -> list[Launch]:
        return [self.guard.check(values, self.rates, base=own)]

    def check_total(self, total: Segments, shared: Segments) -> list[Launch]:
        return [self.guard.check(total, base=shared)]

    def remember(self, values: Segments, own: Segments) -> list[Launch]:
        return [self.guard.put(own, values, self.rates, base=own)]

    def conclude(self, result: Segments, total: Segments, shared: Segments) -> list[Launch]:
        # In this order, the total may be the result.
        put, rest = self.guard.put, np.subtract(1, self.rates).tolist()
        return [put(shared, total, self.rates, base=shared), put(result, total, rest, base=shared)]


class Diana(EF21):
    """The same with an unbiased codec, and a shift that moves less (Mishchenko et al., 2019)."""

    name, contracts, needs_omega, least_dense_steps = "diana", False, True, 0

    @property
    def rates(self) -> Rates:
        return [1 / (1 + omega(self.tree, size)) for size in self.sizes]


class Marina(Rule):
    """Send Q(gradient - previous gradient), and add that to the estimate (Gorbunov et al., 2021).

    A dense step replaces the estimate. Its caller sets the previous gradients, and tosses the coin.
    """

    name, own_memory, shared_memory, needs_omega = "marina", "previous", "estimate", True

    def offer(self, values: Segments, own: Segments) -> list[Launch]:
        return [] if self.tree is DENSE else [self.guard.put(values, own, -1, base=values)]

    def check_total(self, total: Segments, shared: Segments) -> list[Launch]:
        return [self.guard.check(total, base=None if self.tree is DENSE else shared)]

    def conclude(self, result: Segments, total: Segments, shared: Segments) -> list[Launch]:
        put, base = self.guard.put, None if self.tree is DENSE else shared
        return [put(result, total, base=base), put(shared, result)]


# MARINA needs two gradients a step, which a workflow does not make.
RULES: dict[str, type[Rule]] = {rule.name: rule for rule in (Rule, ErrorFeedback, EF21, Diana)}
SIMULATED_RULES = RULES | {Marina.name: Marina}


def resolve(feedback: str, tree: Tree, rules: dict[str, type[Rule]] = RULES) -> str:
    """The name of the rule that `feedback` stands for, if that suits the codec."""
    if feedback == Marina.name and feedback not in rules:
        raise JariloValueError("feedback marina needs two gradients a step: use an Exchange")
    clips, rest = split_clips(tree)
    if validation.choice("feedback", feedback, ["auto", *rules]) == "auto":
        return "ef" if rest.is_biased else "none"
    if feedback == Marina.name and clips is not None:
        raise JariloValueError(f"marina sends differences of gradients, which {clips} cannot clip")
    if rules[feedback].needs_omega and rest.omega(1) is None:
        why = "is biased" if rest.is_biased else "has no bound on its variance"
        raise JariloValueError(
            f"feedback {feedback} needs an unbiased codec with an omega, such as randk or qsgd, "
            f"and {rest} {why}: use ef or ef21 with it"
        )
    return feedback


def omega(tree: Tree, size: int) -> float:
    """That of what follows the clips."""
    if (bound := split_clips(tree)[1].omega(size)) is None:
        raise JariloValueError(f"{tree} has no omega for {size:,} values: use ef or ef21 with it")
    return bound


def only_selects(tree: Tree) -> bool:
    """Whether, made to contract, it sends some values as they are. Then nothing can overflow."""
    return all(isinstance(stage, Sparsifier | Identity) for stage in split_clips(tree)[1].stages())


def split_clips(tree: Tree) -> tuple[Tree | None, Tree]:
    """The leading stages that clip, and the rest. Feedback would undo them, so they come first."""
    if not tree.stage.clips:
        return None, tree
    key = cast(str, tree.main_key)
    clips, rest = split_clips(tree.children[key]) if key in tree.children else (None, DENSE)
    return Tree(tree.stage, {key: clips} if clips else {}), rest
