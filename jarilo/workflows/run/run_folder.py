"""The folder that a run writes to, and the rules for resuming from it."""

import json
import logging
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import locks, storage
from jarilo.data import Dataset, Split
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.tables import released
from jarilo.errors import JariloError, JariloValueError
from jarilo.storage import PathLike, State, read_snapshot, write_atomically
from jarilo.units import Decision
from jarilo.units.control import fallback
from jarilo.units.control.snapshotter import BEST, LAST, METRICS, Snapshotter
from jarilo.workflows.settings import Settings

RESULT = "result.json"
_FIXED_SETTINGS = ("batch_size", "optimizer", "compress", "dtype", "seed", "shuffle")
_WORDS = {
    "training_data": "training data",
    "validation_data": "validation data",
    "parameters": "the parameters",
    "frozen_layers": "the frozen layers",
}
_ROWS_AT_ONCE = 1024
_ILL_FORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)

logger = logging.getLogger("jarilo")


@contextmanager
def claimed(out: PathLike | None) -> Iterator[None]:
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
    write_atomically(Path(folder, RESULT), f"{json.dumps(result, indent=2)}\n".encode())


def identity(settings: Settings, data: Dataset) -> dict[str, Any]:
    """What a resumed run must share with the saved one."""
    return {
        **{name: getattr(settings, name) for name in _FIXED_SETTINGS},
        "accumulate": settings.accumulate if settings.accumulate > 1 else None,
        **{"flip": data.flip or None, "shift": data.shift or None},
        **_fingerprints(data),
    }


def former_data(saved: Mapping[str, Any], data: Dataset) -> Dataset | None:
    """The same data as release 0.1 read and split them, if the saved run has trained on those."""
    is_later = saved.get("encoding/levels") is not None
    if is_later or data.former is None or _has_trained_on(saved, data):
        return None
    with released.resuming(_released_model(saved)):
        former = data.former()
    splits: dict[str, Any] = former.splits
    if not _has_trained_on(saved, former):
        return None
    logger.warning("This run goes on with its data as release 0.1 read and split them")
    return replace(data, **splits, levels=former.levels, schema=former.schema)


@contextmanager
def reading_as_saved(out: PathLike | None) -> Iterator[None]:
    """For building the net of a run to resume, whose table release 0.1 may have read otherwise."""
    files = [Path(out, name) for name in (LAST, BEST)] if out else []
    saved = next((read_snapshot(file) for file in files if os.path.isfile(file)), {})  # noqa: PTH113 (may raise)
    with reading_snapshot(f"resume {out}"):
        # A later run may have begun with a trained model of that release.
        model = None if saved.get("fits") else _released_model(saved)
    with released.resuming(model):
        yield


def _released_model(saved: Mapping[str, Any]) -> Preprocessing | None:
    is_released = "encoding/schema" in saved and saved.get("encoding/levels") is None
    return Preprocessing.from_state(storage.unnest("encoding", saved)) if is_released else None


def _has_trained_on(saved: Mapping[str, Any], data: Dataset) -> bool:
    return not differences(saved["run"], _fingerprints(data))


def _fingerprints(data: Dataset) -> dict[str, Any]:
    validation = data.validation and fingerprint(data.validation)
    return {"training_data": fingerprint(data.train), "validation_data": validation}


def worded(facts: Mapping[str, Any]) -> dict[str, Any]:
    """For a message. No wording is stored, since a snapshot's could never change."""
    return {_WORDS.get(name, name): _in_words(value) for name, value in facts.items()}


def _in_words(value: Any) -> Any:
    if isinstance(value, dict) and "crc32" in value:
        return f"of {value['samples']} samples with checksum {value['crc32']}"
    return value


def differences(saved: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    return [
        f"the saved run has {_WORDS.get(name, name)} {_shown(saved.get(name))}, "
        f"and this one {_shown(value)}"
        for name, value in present.items()
        if saved.get(name) != value
    ]


def check_same(saved: Mapping[str, Any], present: Mapping[str, Any]) -> None:
    if found := differences(saved, present):
        raise JariloValueError("; ".join(found))


@contextmanager
def reading_snapshot(action: str) -> Iterator[None]:
    """Errors say which `action` failed, and a snapshot's ill-formed values become one of ours."""
    try:
        with np.errstate(over="ignore"):  # What overflows is refused as not finite.
            yield
    except JariloError as error:
        raise JariloValueError(f"cannot {action}: {error}") from error
    except _ILL_FORMED as error:
        raise JariloValueError(f"cannot {action}: the snapshot is damaged ({error!r})") from error


@contextmanager
def _reaching(folder: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JariloError(f"cannot use the folder {folder}: {error.strerror or error}") from error


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return "none" if value is None else str(_in_words(value))


def fingerprint(split: Split) -> dict[str, Any]:
    """Part of the snapshot format, so it is the same on every machine."""
    checksum = 0
    for values in (split.inputs, split.targets):
        if values is None:
            continue
        for start in range(0, len(values), _ROWS_AT_ONCE):
            part = np.asarray(values[start : start + _ROWS_AT_ONCE])
            checksum = zlib.crc32(_portable_bytes(part), checksum)
    return {"samples": len(split), "crc32": f"{checksum:08x}"}


def _portable_bytes(rows: NDArray[Any]) -> bytes:
    if rows.dtype.kind == "U":
        return "".join(map(json.dumps, rows.ravel().tolist())).encode()
    # The width of a label depends on the platform, and on the library that has read it.
    are_labels = rows.dtype.kind in "iu" and rows.size == len(rows)
    return rows.astype("<i8" if are_labels else rows.dtype.newbyteorder("<"), copy=False).tobytes()
