"""The device's time for each unit, from two steps of the warm-up, which `step_ms` leaves out."""

from contextlib import ExitStack

from jarilo.graph import Unit, Workflow
from jarilo.profiling.recorder import Moment, Recorder
from jarilo.profiling.trace import Trace
from jarilo.report.overview import Json, times_of
from jarilo.units import Decision

# The first step loads the kernels, and the fourth and fifth record what later ones replay.
_AFTER_STEP, _STEPS = 1, 2
_OTHER = "other"


class FirstSteps:
    """Is told of the end of each step, and profiles the right ones."""

    def __init__(self, workflow: Workflow, decision: Decision) -> None:
        self._workflow, self._decision = workflow, decision
        self._start = decision.loader.step + _AFTER_STEP
        self._recorder: Recorder | None = None
        self._recording = ExitStack()
        self._moment = Moment(_OTHER, 0, True)

    def step_ended(self) -> Json | None:
        """The times, when they have just been taken."""
        workflow, step = self._workflow, self._decision.loader.step
        is_watched = workflow.runner or getattr(workflow.device, "watcher", None)
        if step == self._start and not is_watched:
            self._recorder = Recorder(workflow, self._moment_of, Trace())
            self._recording.enter_context(self._recorder.recording())
        return self.close() if step == self._start + _STEPS else None

    def close(self) -> Json | None:
        recorder, self._recorder = self._recorder, None
        self._recording.close()
        phases = [] if recorder is None else recorder.phases()
        steps = [phase for phase in phases if phase.name != _OTHER]
        return times_of(*steps) if steps else None

    def _moment_of(self, unit: Unit) -> Moment:
        """Each step is a phase, which lasts from the loader to the Decision."""
        loader = self._decision.loader
        if unit is loader or unit is self._decision:
            phase = f"step {loader.step}" if unit is loader and loader.training else _OTHER
            self._moment = Moment(phase, loader.step, True)
        return self._moment
