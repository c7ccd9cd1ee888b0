"""What a run's settings ask it to note: its overview for a report, and its profile."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from jarilo.profiling import Profile
from jarilo.units import GradientCompressor
from jarilo.units.control.stopwatch import WARMUP_STEPS
from jarilo.units.updates import Update
from jarilo.workflows.loop.training_graph import TrainingGraph


def observed(workflow: TrainingGraph) -> AbstractContextManager[None]:
    settings, facts = workflow.settings, partial(_facts, workflow)
    if settings.out is None:
        return nullcontext()
    from jarilo.report.observing.observer import Observer

    how = {"tensorboard": settings.tensorboard, "ends_with_best": settings.patience is not None}
    return Observer(workflow, workflow.decision, Path(settings.out), facts, **how)


def profiled(workflow: TrainingGraph) -> AbstractContextManager[Profile | None]:
    settings, group = workflow.settings, workflow.group
    if not settings.profile:
        return nullcontext()
    from jarilo.profiling import whole_run

    moments = whole_run.Moments(workflow.loader, WARMUP_STEPS)
    gather = None if group is None else group.gather
    return whole_run.profiled(workflow, moments, settings.dtype, settings.out, gather)


def _facts(workflow: TrainingGraph) -> dict[str, Any]:
    settings, weights = workflow.settings, list(workflow.parameters().values())
    trained = [x for unit in workflow.units_of(Update) for x in unit.gradients] or weights
    dense = sum(array.nbytes for array in trained)
    sent = sum(unit.bytes_per_step for unit in workflow.units_of(GradientCompressor))
    return {
        **{name: getattr(settings, name) for name in ("optimizer", "batch_size", "seed", "dtype")},
        "lr": settings.rate,
        "compress": settings.compress or "none",
        "device": str(workflow.device),
        "workers": workflow.loader.ranks,
        "parameters": sum(array.size for array in weights),
        "planned_steps": workflow.total_steps,
        "bytes_per_step": sent or dense,
        "dense_bytes": dense,
    }
