"""The folder that a run writes to."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jarilo import locks, storage
from jarilo.data.names import listed
from jarilo.errors import JariloError, JariloValueError
from jarilo.storage import PathLike, State, read_snapshot, write_atomically
from jarilo.units import Decision
from jarilo.units.control import fallback
from jarilo.units.control.snapshotter import BEST, LAST, METRICS, Snapshotter
from jarilo.workflows.settings import Settings

RESULT = "result.json"

logger = logging.getLogger("jarilo")


@contextmanager
def locked(out: PathLike | None) -> Iterator[None]:
    """No other run can use the folder within this block."""
    if out is None:
        yield
        return
    with _reaching(out):
        if Path(out).is_file():
            raise JariloValueError(f"out must be a folder, but {out} is a file")
    with locks.holding(Path(out)) as is_locked:
        if not is_locked:
            logger.warning("The disk of %s has no locks: start no second run there", out)
        yield


def saved_run(settings: Settings, *, has_fitted: bool = False) -> State | None:
    """The snapshot to go on from, if any. An earlier run is never overwritten unasked."""
    if settings.out is None:
        for name in ("resume", "snapshot_every", "tensorboard"):
            if getattr(settings, name):
                raise JariloValueError(f"{name} needs out, the folder of the run")
        return None
    folder = Path(settings.out)
    with _reaching(folder):
        found = [name for name in (LAST, BEST, RESULT) if (folder / name).exists()]
        # A run that was stopped before its first snapshot leaves this file empty.
        if (folder / METRICS).is_file() and (folder / METRICS).stat().st_size:
            found.append(METRICS)
    if not found:
        if settings.resume:
            logger.warning("%s has no snapshot yet, so the run starts from the beginning", folder)
        return None
    if not settings.resume:
        advice = "resume it, or choose another folder"
        if has_fitted:
            advice = (
                "to train on from the present weights, give this fit another out, or out=None; "
                "to lengthen that run, give it resume=True and the epochs in all"
            )
        raise JariloValueError(f"{folder} holds a run already: {advice}")
    # The best snapshot is written first, so a run that is killed may leave only that.
    return read_snapshot(folder / (BEST if found[0] == BEST else LAST))


def best_weights(folder: PathLike) -> State:
    """The best snapshot, as a run with `patience` would have kept it within the last one."""
    with _reaching(folder):
        if not Path(folder, BEST).exists():
            return {}
    state = read_snapshot(Path(folder, BEST))
    return {**state, "step": state["steps"] - state["earlier_steps"]}


def model_file(path: Path) -> Path:
    """A file stands for itself, and a run's folder for its last snapshot."""
    with _reaching(path):
        if not os.path.isdir(path):  # noqa: PTH112 (Path's method raises for too long a name)
            return path
        is_unfinished = (path / METRICS).exists() and not (path / RESULT).exists()
        if (path / LAST).exists():
            if is_unfinished:
                logger.warning("The run in %s has not ended, so this is its model so far", path)
            return path / LAST
        advice = ""
        if is_unfinished and not (path / BEST).exists():
            advice = ": the run has not reached its first one"
        elif any(path.glob("*config.json")) and any(path.glob("*model*.safetensors")):
            advice = ": open a Hugging Face checkpoint with from_pretrained"
        elif others := [*path.glob("*.safetensors"), *(x.parent for x in path.glob(f"*/{LAST}"))]:
            advice = f": name one of {listed(sorted(others))}"
    raise JariloValueError(f"there is no snapshot at {path / LAST}{advice}")


def begin(folder: PathLike, snapshotter: Snapshotter, saved: State | None) -> None:
    """Make the folder that of a run under way, wherever a kill has left it.

    This also finds a disk that is full now, and not after the first epoch.
    """
    folder = Path(folder)
    with _reaching(folder):
        storage.remove_partial_files(folder)
        if saved is not None and not (folder / LAST).exists():
            write_atomically(folder / LAST, (folder / BEST).read_bytes())
        if saved is None:
            fallback.discard(folder)
        else:
            snapshotter.keep_fallback()
        snapshotter.write_metrics()
        (folder / RESULT).unlink(missing_ok=True)


def abandon(folder: PathLike, decision: Decision) -> None:
    """Leave a run that has diverged with its last good snapshot."""
    with _reaching(folder):
        fallback.restore(Path(folder, LAST), decision.collapse)


def write_result(folder: PathLike, result: Mapping[str, Any]) -> None:
    with _reaching(folder):
        fallback.discard(Path(folder))  # A run that is stopped after a record has kept them.
    write_atomically(Path(folder, RESULT), f"{json.dumps(result, indent=2)}\n".encode())


@contextmanager
def _reaching(folder: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JariloError(f"cannot use the folder {folder}: {error.strerror or error}") from error
