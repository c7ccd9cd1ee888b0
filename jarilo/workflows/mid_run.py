"""When a unit may call `predict` in the middle of a fit, whose Arrays `predict` also uses."""

from jarilo.errors import GraphError
from jarilo.units import GradientUnit
from jarilo.units.losses.evaluator import Evaluator
from jarilo.workflows.loop.training_graph import TrainingGraph


def check_predicting(workflow: TrainingGraph, *, is_ready: bool) -> None:
    """The layers are `is_ready` if they can serve it without being initialized again."""
    if (caller := workflow._running) is None:
        return
    if not is_ready:
        raise GraphError(
            f"{caller.label} calls predict within a fit, where it takes no batch_size, backend or "
            "fuse of its own: leave those out, or save the model and load a copy"
        )
    order = workflow._schedule().first_turns
    last = [unit for unit in order if isinstance(unit, Evaluator | GradientUnit)][-1]
    if caller in order[order.index(workflow.loader) : order.index(last) + 1]:
        raise GraphError(
            f"{caller.label} calls predict in the middle of a step, whose values that would "
            f"overwrite: link it from {workflow.decision.label}"
        )
