"""Reading the folders of runs, whether they have ended or not."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from jarilo.errors import JariloError, JariloValueError
from jarilo.profiling.figures import Worker
from jarilo.profiling.profile import PROFILE
from jarilo.report.overview import OVERVIEW, Json, Overview, times_of
from jarilo.storage import PathLike
from jarilo.units.control.snapshotter import METRICS

RESULT, SETTINGS = "result.json", "comparison.json"


@dataclass
class Run:
    folder: Path
    name: str
    number: int  # picks its colour
    history: list[Json]
    result: Json  # empty unless the run has ended
    overview: Overview
    profiled_times: Json | None

    @property
    def facts(self) -> Json:
        return self.overview.facts | (self.history[-1] if self.history else {}) | self.result

    @property
    def step(self) -> int:
        return max((int(x["step"]) for x in (*self.history, *self.overview.curve)), default=0)


def read_runs(given: Sequence[PathLike]) -> list[Run]:
    """The folder of a comparison stands for all of its runs."""
    found = (Path(os.path.abspath(x)) for path in given for x in _folders(Path(path)))  # noqa: PTH100
    folders = list(dict.fromkeys(found))
    return [_read(x, _name(x, folders), number) for number, x in enumerate(folders)]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Ill-formed values in what lies at `path` become an error of ours."""
    try:
        yield
    except JariloError:
        raise
    except (OSError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise JariloValueError(f"cannot show {path}: it is damaged ({error!r})") from error


def _folders(path: Path) -> list[Path]:
    if not path.is_dir():
        raise JariloValueError(f"there is no folder {path}: name the one that --out was given")
    candidates = sorted(path.glob("*/seed-*")) if (path / SETTINGS).is_file() else [path]
    if folders := [x for x in candidates if (x / METRICS).exists() or (x / OVERVIEW).exists()]:
        return folders
    inside = next(iter(sorted(path.glob(f"*/{METRICS}"))), None)
    advice = f", but {inside.parent} does" if inside else f": it has no {METRICS}"
    raise JariloValueError(f"{path} holds no run{advice}")


def _name(folder: Path, folders: Sequence[Path]) -> str:
    """The shortest end of its path that no other has."""
    others = [other.parts for other in folders if other != folder]
    length = 2 if folder.name.startswith("seed-") else 1
    while any(parts[-length:] == folder.parts[-length:] for parts in others):
        length += 1
    return "/".join(folder.parts[-length:])


def _read(folder: Path, name: str, number: int) -> Run:
    with reading(folder / METRICS):
        history = [_numbers(line) for line in _bytes(folder / METRICS).splitlines() if line]
    with reading(folder / RESULT):
        result = dict(json.loads(_bytes(folder / RESULT) or b"{}"))
    with reading(folder / PROFILE):
        workers = json.loads(_bytes(folder / PROFILE) or b"{}").get("workers")
        times = times_of(Worker.from_json(workers[0]).phases[0]) if workers else None
    return Run(folder, name, number, history, result, Overview.read(folder), times)


def _numbers(line: bytes) -> Json:
    """Callbacks may have added values of other kinds."""
    record = json.loads(line)
    numbers = {name: float(x) for name, x in record.items() if isinstance(x, int | float)}
    return numbers | {"step": int(record["step"])}


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
