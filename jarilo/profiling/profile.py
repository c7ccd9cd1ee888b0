"""Profile: what `fit(profile=True)` leaves behind."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from jarilo.profiling import table
from jarilo.profiling.figures import Worker

PROFILE = "profile.json"
FORMAT_VERSION = 1


@dataclass(repr=False)
class Profile:
    """Printed, it is a table. Of several workers, only rank 0 has the figures."""

    workers: list[Worker] = field(default_factory=list)
    trace: Path | None = None

    def __repr__(self) -> str:
        return table.describe(self.workers) if self.workers else "A profile without figures"

    def to_json(self) -> str:
        workers = [dataclasses.asdict(worker) for worker in self.workers]
        return json.dumps({"version": FORMAT_VERSION, "workers": workers}) + "\n"
