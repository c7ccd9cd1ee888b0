"""What a resumed run takes from the saved one, where it has not been told otherwise."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jarilo.storage import unnest
from jarilo.units import GradientCompressor
from jarilo.units.rates import WarmupConstantDecay
from jarilo.units.updates import Update
from jarilo.workflows import defaults
from jarilo.workflows.loop.training_graph import TrainingGraph
from jarilo.workflows.settings import Settings
from jarilo.workflows.workers import rank_states

_RATE_MARGIN = 1.6


def settings_for(
    settings: Settings, plan: Mapping[str, Any], samples: int, usual: Callable[[Settings], float]
) -> Settings:
    """The saved length with its patience, the warmup, and the optimizer's settings. The rate too,
    unless the run has been made too long for it.
    """
    saved = {"momentum": plan["momentum"], **(plan.get("hyperparameters") or {})}
    kept = {name: x for name, x in saved.items() if name in settings.optimizer_class.keywords()}
    has_length = settings.epochs is not None or settings.steps is not None
    for name in ("parameter_groups", "validate_every", *["patience"] * (not has_length)):
        if getattr(settings, name) is None:
            kept[name] = plan.get(name)
    settings = settings.override(kept | settings.own_hyperparameters)
    if settings.schedule is WarmupConstantDecay:
        schedule = defaults.LimitedWarmup(plan.get("most_warmup"))
        settings = dataclasses.replace(settings, schedule=schedule)
    if not has_length:
        settings = dataclasses.replace(settings, steps=plan["steps"])
    if settings.given_rate is not None:
        return settings
    is_longer = settings.steps_for(samples) > plan["steps"]
    is_by_length = settings.optimizer_class.normalizes_steps
    if is_longer and is_by_length and plan["lr"] > _RATE_MARGIN * usual(settings):
        return settings
    return dataclasses.replace(settings, lr=plan["lr"])


def keep_rule(workflow: TrainingGraph, saved: Mapping[str, Any]) -> None:
    """A run goes on with the defaults that it began with."""
    for update in workflow.units_of(Update):
        former = unnest(rank_states.path(update), saved).get("settings", {})
        share = saved["plan"].get("vector_rate")
        if share and getattr(update, "lower_bound", None) == "auto":
            roles = zip(update.weights, update.roles or (), strict=False)
            vectors = {array for array, role in roles if role in ("bias", "scale")}
            update.set_group(vectors, learning_rate=workflow.settings.rate * share)
        for name, usual in update.workflow_defaults.items():
            is_usual = getattr(update, name) == usual and name not in workflow.given_keywords
            if is_usual and update.hyperparameters[name].saved:
                setattr(update, name, former.get(name))


def keep_stages(workflow: TrainingGraph, saved: Mapping[str, Any]) -> None:
    """A compressor that is restored does this itself."""
    for compressor in workflow.units_of(GradientCompressor):
        compressor.precedent = unnest(rank_states.path(compressor), saved)


def precedent(saved: Mapping[str, Any]) -> dict[str, Any]:
    """As much of a snapshot as a new run needs in order to train by the same defaults."""
    names = "plan", "settings", "codec", "sent_as"
    return {name: x for name, x in saved.items() if name.rpartition("/")[2] in names}
