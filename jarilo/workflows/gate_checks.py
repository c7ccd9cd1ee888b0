"""Trying the gates of a training loop before it runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from jarilo.errors import GraphError
from jarilo.graph import Unit, Workflow
from jarilo.graph.gates import assuming
from jarilo.graph.schedule import Schedule
from jarilo.units import Decision, FullBatchLoader, GradientCompressor, LearningRateAdjust
from jarilo.units.layers.weighted_gradient import WeightedGradient
from jarilo.units.updates import GradientAccumulator, Update


def check_ending(schedule: Schedule, decision: Decision) -> None:
    """The loop must go on until the decision is complete, and then reach the end."""
    with assuming(decision.loader.epoch_ended, True):
        with assuming(decision.complete, False):
            ends_early, goes_on = schedule.foresee(decision)
        with assuming(decision.complete, True):
            ends, _ = schedule.foresee(decision)
    if ends_early or not ends:
        fault = "is reached before" if ends_early else "is not reached when"
        raise GraphError(
            f"end_point {fault} training is complete: set its gate_block to ~decision.complete"
        )
    if not goes_on:
        raise GraphError(
            "the loop does not start over while end_point is blocked: link the Repeater from the "
            "loop's last unit, and set its gate_block to decision.complete"
        )


def check_judging(workflow: Workflow, loader: FullBatchLoader) -> None:
    """Nothing may learn from the validation or the test set, nor from a part of a step."""
    with _judging(loader):
        for unit in workflow.walk():
            if _learns(unit) and not _is_left_out(unit):
                raise GraphError(
                    f"{unit.label} would also run on validation and test samples: "
                    "set its gate_skip to ~loader.training"
                )
    with assuming(loader.training, True), assuming(loader.step_ended, False):
        for unit in workflow.walk() if loader.accumulate > 1 else ():
            if (
                _learns(unit)
                and not _is_left_out(unit)
                and not isinstance(unit, GradientAccumulator)
            ):
                raise GraphError(
                    f"{unit.label} would run on each minibatch of a step: "
                    "set its gate_skip to ~loader.step_ended"
                )


@contextmanager
def _judging(loader: FullBatchLoader) -> Iterator[None]:
    former, loader.minibatch_class = loader.minibatch_class, "test"
    try:
        with assuming(loader.training, False), assuming(loader.step_ended, False):
            yield
    finally:
        loader.minibatch_class = former


def _learns(unit: Unit) -> bool:
    if isinstance(unit, WeightedGradient):
        return unit.apply_gradient and unit.need_gradient_weights
    return isinstance(unit, Update | GradientAccumulator | GradientCompressor | LearningRateAdjust)


def _is_left_out(unit: Unit | None) -> bool:
    return unit is not None and bool(
        unit.gate_skip or unit.gate_block or _is_left_out(unit.workflow)
    )
