"""The device's time for each unit, from two steps of the warm-up, which `step_ms` leaves out."""

from contextlib import ExitStack

from jarilo.graph import Unit
from jarilo.profiling.figures import Phase
from jarilo.profiling.recorder import Moment, Recorder
from jarilo.profiling.trace import Trace
from jarilo.workflows.loop.training_graph import TrainingGraph
from jarilo.workflows.overview.contents import Json

# The first step loads the kernels, and the fourth and fifth record what later ones replay.
_AFTER_STEP, _STEPS = 1, 2
_OTHER = "other"


def times_of(*phases: Phase) -> Json:
    """Each unit's least time among the phases, since noise only adds to it."""
    units: dict[str, Json] = {}
    for unit in sorted((unit for phase in phases for unit in phase.units), key=lambda x: x.ms):
        units.setdefault(unit.name, {"name": unit.name, "kind": unit.kind, "ms": unit.ms})
    return {"steps": sum(phase.count for phase in phases), "units": list(units.values())}


class FirstSteps:
    """Is told of the end of each step, and profiles the right ones."""

    def __init__(self, workflow: TrainingGraph) -> None:
        self._workflow, self._start = workflow, workflow.loader.step + _AFTER_STEP
        self._recorder: Recorder | None = None
        self._recording = ExitStack()
        self._moment = Moment(_OTHER, 0, True)

    def step_ended(self) -> Json | None:
        """The times, when they have just been taken."""
        workflow, step = self._workflow, self._workflow.loader.step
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
        loader = self._workflow.loader
        if unit is loader or unit is self._workflow.decision:
            phase = f"step {loader.step}" if unit is loader and loader.training else _OTHER
            self._moment = Moment(phase, loader.step, True)
        return self._moment
