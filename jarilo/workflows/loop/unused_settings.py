"""Refusing a setting of the optimizer that the user has given, and that no unit follows."""

from collections.abc import Collection, Mapping
from typing import Any

from jarilo.errors import GraphError, JariloValueError
from jarilo.units import LearningRateAdjust
from jarilo.units.layers.weighted_gradient import WeightedGradient
from jarilo.units.updates import Update
from jarilo.workflows.loop.training_graph import TrainingGraph


def named(settings: Mapping[str, Any]) -> set[str]:
    """Those that are set. None asks for the default."""
    return {name for name, value in settings.items() if value is not None}


def check(workflow: TrainingGraph, defaults: Collection[str], keywords: Collection[str]) -> None:
    """`defaults` names the settings that the constructor got, and `keywords` those of this fit."""
    settings, given = workflow.settings, {*defaults, *keywords}
    # A workflow that is written for sgd may be tried with another optimizer.
    is_for_sgd = workflow.defaults.optimizer == "sgd" and "momentum" not in keywords
    if "momentum" in given and settings.optimizer != "sgd" and not is_for_sgd:
        raise JariloValueError(
            f"momentum is a setting of sgd, and {settings.optimizer} has none: leave it out, "
            'or set optimizer="sgd"'
        )
    if "schedule" in given and not workflow.units_of(LearningRateAdjust):
        raise GraphError(
            f"{workflow.label} is wired without a unit for the schedule: call link_schedule"
        )
    if workflow.units_of(Update):
        return
    rules = [unit for unit in workflow.units_of(WeightedGradient) if unit.apply_gradient]
    for name, ours, theirs in (
        ("lr", "rate", "learning_rate"),
        ("weights_decay", "decay", "weights_decay"),
        ("momentum", "momentum", "gradient_moment"),
    ):
        if name in given and all(getattr(x, theirs) != getattr(settings, ours) for x in rules):
            raise GraphError(
                f"no unit of {workflow.label} follows {name} {getattr(settings, ours):g}: leave it "
                f"out, or set a gradient unit's {theirs} to self.settings.{ours}"
            )
