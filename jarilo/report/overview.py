"""What a run leaves in overview.json, so that a report needs neither its data nor its code."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jarilo.errors import JariloValueError
from jarilo.profiling.figures import Phase
from jarilo.storage import PathLike, write_atomically

OVERVIEW = "overview.json"
FORMAT_VERSION = 1

Json = dict[str, Any]


@dataclass
class Overview:
    """All values are JSON's own. A picture is a PNG file in base64."""

    facts: Json = field(default_factory=dict)  # the settings, the device and the sizes
    # "step", the mean "loss" since the point before, their "sum" in this pass, and the "time"
    curve: list[Json] = field(default_factory=list)
    graph: list[Json] = field(default_factory=list)  # "name", "group", "shape" and "sources"
    times: Json | None = None  # the "units" with their "name", "kind" and "ms"; of how many "steps"
    findings: Json | None = None  # of the pass through the test or validation set that counts
    filters: Json | None = None
    fault: str | None = None  # what has ended the run

    def write(self, folder: PathLike) -> None:
        text = json.dumps({"version": FORMAT_VERSION, **vars(self)}, separators=(",", ":"))
        write_atomically(Path(folder, OVERVIEW), f"{text}\n".encode(), durable=False)

    @classmethod
    def read(cls, folder: PathLike) -> "Overview":
        """An empty one, if the folder has none."""
        path = Path(folder, OVERVIEW)
        try:
            saved = json.loads(path.read_bytes())
            if (version := saved.pop("version")) <= FORMAT_VERSION:
                overview = cls(**saved)
                overview.curve = [_point(**point) for point in overview.curve]
                return overview
        except FileNotFoundError:
            return cls()
        except (OSError, LookupError, TypeError, ValueError, AttributeError, RecursionError) as why:
            raise JariloValueError(f"{path} is not readable ({why!r})") from why
        raise JariloValueError(
            f"{path} has format {version}, and this Jarilo reads formats up to {FORMAT_VERSION}: "
            "upgrade it"
        )


def times_of(*phases: Phase) -> Json:
    """Each unit's least time among the phases, since noise only adds to it."""
    units: dict[str, Json] = {}
    for unit in sorted((unit for phase in phases for unit in phase.units), key=lambda x: x.ms):
        units.setdefault(unit.name, {"name": unit.name, "kind": unit.kind, "ms": unit.ms})
    return {"steps": sum(phase.count for phase in phases), "units": list(units.values())}


def _point(step: Any, loss: Any, sum: Any, time: Any) -> Json:
    return {"step": int(step), "loss": float(loss), "sum": float(sum), "time": float(time)}
