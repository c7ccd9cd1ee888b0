"""The folder of a comparison: its settings, a folder for each run, and the table."""

import json
import re
import zlib
from pathlib import Path
from typing import Any

from jarilo.devices import open_device
from jarilo.errors import JariloValueError
from jarilo.storage import write_atomically
from jarilo.workflows import run_folder
from jarilo.workflows.comparison.rows import Row
from jarilo.workflows.settings import Settings

SETTINGS, TABLE, PLOT, DIVERGED = "comparison.json", "table.md", "plot.png", "diverged.txt"
# Rows and seeds may be added, and the others do not bear on a result or are compared otherwise.
_FREE = ("compress", "feedback", "seed", "out", "resume", "snapshot_every", "progress", "schedule")


def shared_settings(settings: Settings) -> dict[str, Any]:
    """What all runs must share. A lone run may resume with another length, rate or device."""
    return {
        **{name: value for name, value in vars(settings).items() if name not in _FREE},
        "lr": settings.rate,
        "weights_decay": settings.decay,
        "backend": str(open_device(settings.backend)),
    }


def check(folder: Path, shared: dict[str, Any], *, resume: bool) -> None:
    if folder.is_file():
        raise JariloValueError(f"out must be a folder, but {folder} is a file")
    if not (folder / SETTINGS).exists():
        return
    if not resume:
        raise JariloValueError(
            f"{folder} holds a comparison already: resume it, or choose another folder"
        )
    try:
        changes = run_folder.differences(json.loads((folder / SETTINGS).read_bytes()), shared)
    except (OSError, ValueError, AttributeError) as error:
        changes = [f"{SETTINGS} is not readable ({error})"]
    if changes:
        raise JariloValueError(f"cannot resume {folder}: {'; '.join(changes)}")


def claim(folder: Path, shared: dict[str, Any]) -> None:
    write_atomically(folder / SETTINGS, f"{json.dumps(shared, indent=2, default=str)}\n".encode())


def of_run(folder: Path, row: Row, seed: int) -> Path:
    """A name that any system allows. The checksum tells apart the specs that it blurs."""
    words = re.sub(r"[^\w.]+", "-", row.label, flags=re.ASCII)[:60].strip("-.")
    return folder / f"{words}-{zlib.crc32(row.label.encode()):08x}" / f"seed-{seed}"


def divergence(run: Path) -> str | None:
    """Why the run in this folder diverged, if it did."""
    file = run / DIVERGED
    return file.read_text(encoding="utf-8", errors="replace").strip() if file.is_file() else None
