"""Feedback rules: what a sender remembers between steps, and how one step uses its pipeline."""

from abc import ABC, abstractmethod
from typing import ClassVar

from jarilo import validation
from jarilo.compression.pipeline import Pipeline
from jarilo.compression.segments import Segments
from jarilo.compression.slot import Target
from jarilo.compression.tree import Tree
from jarilo.devices import Array, Launch


class Rule(ABC):
    memories: ClassVar[tuple[str, ...]] = ()  # flat Arrays of the gradients' size, zero at first
    contracts: ClassVar[bool] = False

    def __init__(self, memory: dict[str, Array]) -> None:
        self.memory = memory

    @abstractmethod
    def plan(self, pipeline: Pipeline, gradients: Segments, sent: Array) -> list[Launch]:
        """One step, which leaves in `gradients` what the optimizer is to use."""


class NoFeedback(Rule):
    """Send the gradient as it is."""

    def plan(self, pipeline: Pipeline, gradients: Segments, sent: Array) -> list[Launch]:
        return [
            *pipeline.encode(gradients, sent),
            *pipeline.clear(gradients),
            *pipeline.decode(Target(gradients)),
        ]


class ErrorFeedback(Rule):
    """Send C(gradient + residual), and keep what that leaves out as the next residual."""

    memories = ("residual",)
    contracts = True

    def plan(self, pipeline: Pipeline, gradients: Segments, sent: Array) -> list[Launch]:
        residual = self.memory["residual"]
        return [
            *pipeline.encode(gradients, sent, plus=residual),
            *pipeline.clear(gradients, saving_to=residual),
            *pipeline.decode(Target(gradients), Target(gradients.twin(residual), weight=-1.0)),
        ]


RULES: dict[str, type[Rule]] = {"none": NoFeedback, "ef": ErrorFeedback}


def resolve(feedback: str, tree: Tree) -> str:
    """The name of the rule that `feedback` stands for."""
    if validation.choice("feedback", feedback, ["auto", *RULES]) == "auto":
        return "ef" if tree.is_biased else "none"
    return feedback
