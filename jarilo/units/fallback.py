"""Earlier snapshots that a run keeps while it is under way, in case it is ruined.

A collapse shows only some steps later, so a snapshot counts as good once good steps have followed
it. Besides the latest such one, there is at most one that waits for that.
"""

import os
import re
from pathlib import Path

from jarilo.storage import write_atomically
from jarilo.units.collapse import CollapseCheck

_NAME = re.compile(r"\.step-(\d+)\.safetensors")


def keep(last: Path, step: int, check: CollapseCheck) -> None:
    """`last` is the snapshot after `step`."""
    kept = _kept(last.parent)
    good = _best(kept, check)
    waiting = [] if check.is_spoilt else [x for x in kept if x > check.good_step][:1]
    for earlier, file in kept.items():
        if earlier not in (good, *waiting):
            file.unlink()
    if not waiting and not check.is_spoilt and step not in kept:
        file = last.with_name(f".step-{step}.safetensors")
        try:
            os.link(last, file)
        except OSError:  # Some disks have no hard links.
            write_atomically(file, last.read_bytes())


def restore(last: Path, check: CollapseCheck) -> None:
    """After a run has diverged. If its loss had climbed first, `last` becomes the last good one."""
    kept = _kept(last.parent)
    if check.is_spoilt and (good := _best(kept, check)) is not None:
        kept[good].replace(last)
    discard(last.parent)


def discard(folder: Path) -> None:
    for file in _kept(folder).values():
        file.unlink()


def _kept(folder: Path) -> dict[int, Path]:
    matches = ((_NAME.fullmatch(file.name), file) for file in folder.glob(".step-*"))
    return dict(sorted((int(match[1]), file) for match, file in matches if match))


def _best(kept: dict[int, Path], check: CollapseCheck) -> int | None:
    """The latest that is known to be good, or else the earliest."""
    return max((x for x in kept if x <= check.good_step), default=min(kept, default=None))
