"""Tuner: trains a workflow for a few steps, and tunes each product on the values that it meets."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from jarilo.devices import KernelDevice
from jarilo.devices.program import Bound
from jarilo.graph import Unit
from jarilo.ops import autotune, tuning
from jarilo.ops.autotune import Outcome
from jarilo.profiling.work import Work, work_of
from jarilo.text import aligned
from jarilo.workflows.training import TrainingWorkflow

# Products are tuned in this step, or in evaluation if they serve only there.
STEP = 5
_SCHEDULE_STEPS = 1000  # A schedule of five steps would start at a rate that may diverge.
_ALONE: dict[str, Any] = {
    "workers": 1,
    "out": None,
    "snapshot_every": None,
    "resume": False,
    "patience": None,
}
_UNWATCHED = {"progress": False, "profile": False, "tensorboard": False}

logger = logging.getLogger("jarilo")


@dataclass
class Entry:
    """Products of one kind and shape, which are tuned together."""

    unit: str  # the first that has one
    product: str
    in_training: set[Work] = field(default_factory=set)
    outcome: Outcome | None = None


class _Finished(BaseException):
    """It ends the run, and is no error of the workflow's."""


class Tuner:
    """Each finding is stored at once, so an interrupted `tune` keeps what it has done."""

    def __init__(self, workflow: TrainingWorkflow, device: KernelDevice) -> None:
        self._workflow, self._device = workflow, device
        self.entries: dict[str, Entry] = {}
        self._unit: Unit = workflow
        self._evaluated = 0

    def tune(self, **settings: Any) -> None:
        """The settings are those of `fit` that decide shapes. The workflow's weights change."""
        workflow, device = self._workflow, self._device
        tuning.check_writable(device)
        usual = workflow.defaults.override(settings)
        settings |= {"steps": STEP, "schedule": lambda _: usual.schedule_for(_SCHEDULE_STEPS)}
        workflow.runner, device.watcher = self._run, self._launch
        try:
            with tuning.suspended(), suppress(_Finished):
                workflow.fit(**settings, **_ALONE, **_UNWATCHED, backend=device)
        finally:
            workflow.runner, device.watcher = None, None

    def table(self) -> str:
        """What has been gained so far."""
        head = "Unit", "Product", "Choice", "of", "in a step", "default ms", "tuned ms", "speed-up"
        done = [(entry, entry.outcome) for entry in self.entries.values() if entry.outcome]
        return aligned([head, *_lines(done)], text_columns=3)

    def _run(self, unit: Unit) -> None:
        self._unit, loader = unit, self._workflow.loader
        unit.run()
        if unit is loader and loader.step >= STEP and not loader.training:
            self._evaluated += 1
            if self._evaluated > 1:
                raise _Finished

    def _launch(self, bound: Bound, launch: Callable[[], Any]) -> None:
        """At its first launch, a product's operands are complete, and have not been reused."""
        if (work := work_of(bound)) is not None:
            new, loader = Entry(self._unit.label, str(work.product)), self._workflow.loader
            entry = self.entries.setdefault(tuning.key_of(work.product), new)
            if loader.training:
                entry.in_training.add(work)
            if entry.outcome is None and (loader.step >= STEP or not loader.training):
                self._settle(entry, work)
        launch()

    def _settle(self, entry: Entry, work: Work) -> None:
        device, number = self._device, 1 + sum(bool(x.outcome) for x in self.entries.values())
        logger.info("%d of %d: %s, %s", number, len(self.entries), entry.unit, entry.product)
        device.watcher = None
        outcome = autotune.search(work.product, device)
        device.watcher = self._launch
        for fault in outcome.faults:
            logger.warning("  passed over: %s", fault)
        tuning.remember(work.product, device, outcome.winner)
        entry.outcome = outcome


def _lines(done: list[tuple[Entry, Outcome]]) -> Iterator[tuple[str, ...]]:
    before = after = 0.0
    for entry, outcome in done:
        count, choice = len(entry.in_training), outcome.winner or f"{outcome.default} (default)"
        times = _times(outcome.default_seconds, outcome.seconds)
        yield entry.unit, entry.product, str(choice), str(outcome.tried), str(count), *times
        if outcome.default_seconds and outcome.seconds:
            before += count * outcome.default_seconds
            after += count * outcome.seconds
    yield "All", "in a training step", "", "", "", *_times(before, after)


def _times(before: float | None, after: float | None) -> tuple[str, ...]:
    shown = (f"{1000 * seconds:.3f}" if seconds else "-" for seconds in (before, after))
    return *shown, f"{before / after:.2f}" if before and after and before != after else ""
