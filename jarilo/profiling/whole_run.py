"""A training run with `profile=True`: what is warm-up, and where the findings go."""

import dataclasses
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jarilo.errors import JariloError
from jarilo.graph import Workflow
from jarilo.profiling import peaks, trace
from jarilo.profiling.figures import Worker
from jarilo.profiling.profile import PROFILE, Profile
from jarilo.profiling.recorder import Moment, Recorder
from jarilo.storage import PathLike, write_atomically

TRACE = "trace.json"

logger = logging.getLogger("jarilo")


@contextmanager
def profiled(
    workflow: Workflow,
    moments: "Moments",
    dtype: str,
    out: PathLike | None,
    gather: Callable[[Any], list[Any]] | None,
) -> Iterator[Profile]:
    """The figures are there afterwards. `gather` brings those of all ranks to the first."""
    profile, timeline, device = Profile(), trace.Trace(), workflow.device
    recorder = Recorder(workflow, moments, timeline)

    def finish() -> None:
        assert device is not None
        own = Worker(str(device), dtype, peaks.measure(device, dtype), recorder.phases())
        part = dataclasses.asdict(own), timeline.events
        if parts := [part] if gather is None else gather(part):
            profile.workers = [Worker.from_json(worker) for worker, _ in parts]
            _write(profile, trace.merged([(x["device"], events) for x, events in parts]), out)

    try:
        with recorder.recording():
            yield profile
    except KeyboardInterrupt:
        if gather is None and recorder.phases():
            finish()
        raise
    finish()


class Moments:
    """Warm-up is this process's first steps, and its first minibatch of evaluation.

    The `loader` has the `step`, and says whether it is `training`.
    """

    def __init__(self, loader: Any, warmup_steps: int) -> None:
        self._loader, self._first_warm = loader, loader.step + warmup_steps + 1
        self._present, self._evaluated = Moment("training", loader.step + 1, False), 0

    def __call__(self, unit: Any) -> Moment:
        if unit is not self._loader:
            return self._present
        if self._loader.training:
            step = self._loader.step
            self._present = Moment("training", step, step >= self._first_warm)
        else:
            self._evaluated += 1
            self._present = Moment("evaluation", self._evaluated, self._evaluated > 1)
        return self._present


def _write(profile: Profile, timeline: bytes, out: PathLike | None) -> None:
    """A file that cannot be written must not cost the run its result."""
    try:
        if out is None:
            path = Path(tempfile.gettempdir(), f"jarilo-{os.urandom(4).hex()}-{TRACE}")
        else:
            path = Path(out, TRACE)
            write_atomically(Path(out, PROFILE), profile.to_json().encode())
        write_atomically(path, timeline)
    except (JariloError, OSError) as error:
        logger.warning("The profile is not saved: %s", error)
        return
    profile.trace = path
    logger.info("The trace is in %s. Open it at https://ui.perfetto.dev.", path)
