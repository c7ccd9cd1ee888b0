"""What a run's settings ask it to note in a profile."""

from contextlib import AbstractContextManager, nullcontext

from jarilo.profiling import Profile, whole_run
from jarilo.units.control.stopwatch import WARMUP_STEPS
from jarilo.workflows.loop.training_graph import TrainingGraph


def profiled(workflow: TrainingGraph) -> AbstractContextManager[Profile | None]:
    settings, group = workflow.settings, workflow.group
    if not settings.profile:
        return nullcontext()
    moments = whole_run.Moments(workflow.loader, WARMUP_STEPS)
    gather = None if group is None else group.gather
    return whole_run.profiled(workflow, moments, settings.dtype, settings.out, gather)
