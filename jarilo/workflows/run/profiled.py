"""A training run with `profile=True`: what is warm-up, and where the findings go."""

import dataclasses
import logging
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jarilo.errors import JariloError
from jarilo.graph import Unit
from jarilo.profiling import Profile, trace
from jarilo.profiling.figures import Worker
from jarilo.profiling.recorder import Moment, Recorder
from jarilo.storage import PathLike, write_atomically
from jarilo.units import FullBatchLoader
from jarilo.units.control.stopwatch import WARMUP_STEPS
from jarilo.workflows.loop.training_graph import TrainingGraph

PROFILE, TRACE = "profile.json", "trace.json"

logger = logging.getLogger("jarilo")


@contextmanager
def profiled(workflow: TrainingGraph) -> Iterator[Profile | None]:
    """Profile the run within, if the settings ask for that. The figures are there afterwards."""
    if not workflow.settings.profile:
        yield None
        return
    profile, timeline = Profile(), trace.Trace()
    recorder = Recorder(workflow, _Moments(workflow.loader), timeline)
    try:
        with recorder.recording():
            yield profile
    except KeyboardInterrupt:
        if workflow.group is None and recorder.phases():
            _finish(profile, workflow, recorder, timeline)
        raise
    _finish(profile, workflow, recorder, timeline)


class _Moments:
    """Warm-up is this process's first steps, and its first minibatch of evaluation."""

    def __init__(self, loader: FullBatchLoader) -> None:
        self._loader, self._first_warm = loader, loader.step + WARMUP_STEPS + 1
        self._present, self._judged = Moment("training", loader.step + 1, False), 0

    def __call__(self, unit: Unit) -> Moment:
        loader = self._loader
        if unit is loader and loader.training:
            self._present = Moment("training", loader.step, loader.step >= self._first_warm)
        elif unit is loader:
            self._judged += 1
            self._present = Moment("evaluation", self._judged, self._judged > 1)
        return self._present


def _finish(
    profile: Profile, workflow: TrainingGraph, recorder: Recorder, timeline: trace.Trace
) -> None:
    from jarilo.profiling import peaks  # which imports the CUDA backend

    device, group, dtype = workflow.device, workflow.group, workflow.settings.dtype
    assert device is not None
    own = Worker(str(device), dtype, peaks.measure(device, dtype), recorder.phases())
    part = dataclasses.asdict(own), timeline.events
    if parts := [part] if group is None else group.gather(part):
        profile.workers = [Worker.from_json(worker) for worker, _ in parts]
        events = [(worker["device"], events) for worker, events in parts]
        _write(profile, trace.merged(events), workflow.settings.out)


def _write(profile: Profile, timeline: bytes, out: PathLike | None) -> None:
    """A file that cannot be written must not cost the run its result."""
    try:
        if out is None:
            path = Path(tempfile.gettempdir(), f"jarilo-{uuid.uuid4().hex[:8]}-{TRACE}")
        else:
            path = Path(out, TRACE)
            write_atomically(Path(out, PROFILE), profile.to_json().encode())
        write_atomically(path, timeline)
    except (JariloError, OSError) as error:
        logger.warning("The profile is not saved: %s", error)
        return
    profile.trace = path
    logger.info("The trace is in %s. Open it at https://ui.perfetto.dev.", path)
