"""What a resumed run takes from the saved one, where it has not been told otherwise."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jarilo.storage import unnest
from jarilo.units import GradientCompressor
from jarilo.units.rates import WarmupConstantDecay
from jarilo.units.updates.trust import LANSUpdate, TrustUpdate
from jarilo.workflows import defaults
from jarilo.workflows.loop.training_graph import TrainingGraph
from jarilo.workflows.settings import Settings
from jarilo.workflows.workers import rank_states

_RATE_MARGIN = 1.6


def settings_for(
    settings: Settings, plan: Mapping[str, Any], samples: int, usual: Callable[[Settings], float]
) -> Settings:
    """The saved length, warmup and rate, unless the run has been made too long for that rate."""
    if settings.schedule is WarmupConstantDecay:
        schedule = defaults.LimitedWarmup(plan.get("most_warmup"))
        settings = dataclasses.replace(settings, schedule=schedule)
    if settings.epochs is None and settings.steps is None:
        settings = dataclasses.replace(settings, steps=plan["steps"])
    if settings.given_rate is not None:
        return settings
    is_longer = settings.steps_for(samples) > plan["steps"]
    is_by_length = settings.optimizer not in defaults.RATES
    if is_longer and is_by_length and plan["lr"] > _RATE_MARGIN * usual(settings):
        return settings
    return dataclasses.replace(settings, lr=plan["lr"])


def keep_rule(workflow: TrainingGraph, saved: Mapping[str, Any]) -> None:
    """Runs of release 0.1 had no automatic bounds and no `norm_decay`, and go on without."""
    for update in workflow.units_of(TrustUpdate):
        former = unnest(rank_states.path(update), saved).get("settings", {})
        if update.lower_bound == "auto" and former.get("lower_bound") == 2:
            # Its sample fashion_resnet20 set this bound, and these rates, which were not saved.
            rate, names = workflow.settings.rate, update.tensor_names or ()
            update.learning_rate = [rate if x.endswith("weights") else rate / 4 for x in names]
        for name in ("lower_bound", "upper_bound"):
            if getattr(update, name) == "auto":
                setattr(update, name, former.get(name))
        if isinstance(update, LANSUpdate) and update.norm_decay == defaults.NORM_DECAY:
            update.norm_decay = former.get("norm_decay")


def keep_stages(workflow: TrainingGraph, saved: Mapping[str, Any]) -> None:
    """A compressor that is restored does this itself."""
    for compressor in workflow.units_of(GradientCompressor):
        compressor.precedent = unnest(rank_states.path(compressor), saved)


def precedent(saved: Mapping[str, Any]) -> dict[str, Any]:
    """As much of a snapshot as a new run needs in order to train by the same defaults."""
    names = "plan", "settings", "codec", "sent_as"
    return {name: x for name, x in saved.items() if name.rpartition("/")[2] in names}
