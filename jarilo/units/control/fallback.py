"""Earlier snapshots that a run keeps while it is under way, in case it is ruined.

A collapse shows only some steps later, so a snapshot counts as good once good steps have followed
it. Besides the latest such one, there is at most one that waits for that. Until there is any other,
the Snapshotter writes one when the loss has first fallen.
"""

import logging
import os
import re
from pathlib import Path

from jarilo.storage import write_atomically
from jarilo.units.control.collapse import CollapseCheck

_NAME = re.compile(r"\.step-(\d+)\.safetensors")

logger = logging.getLogger("jarilo")


def file(folder: Path, step: int) -> Path:
    return folder / f".step-{step}.safetensors"


def keep(last: Path, step: int, check: CollapseCheck) -> None:
    """`last` is the snapshot after `step`."""
    kept = _kept(last.parent)
    good = _best(kept, check)
    waiting = [] if check.is_spoilt else [x for x in kept if x > check.good_step][:1]
    for earlier, path in kept.items():
        if earlier not in (good, *waiting):
            path.unlink()
    if not waiting and not check.is_spoilt and step not in kept:
        try:
            os.link(last, file(last.parent, step))
        except OSError:  # Some disks have no hard links.
            write_atomically(file(last.parent, step), last.read_bytes())


def restore(last: Path, check: CollapseCheck) -> None:
    """After a run has diverged. If its loss had climbed first, `last` becomes the last good one."""
    kept = _kept(last.parent)
    if check.is_spoilt and (good := _best(kept, check)) is not None:
        kept[good].replace(last)
        logger.warning("The loss had climbed, so %s holds the run as it was at step %d", last, good)
    discard(last.parent)


def discard(folder: Path) -> None:
    for path in _kept(folder).values():
        path.unlink()


def _kept(folder: Path) -> dict[int, Path]:
    matches = ((_NAME.fullmatch(path.name), path) for path in folder.glob(".step-*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def _best(kept: dict[int, Path], check: CollapseCheck) -> int | None:
    """The latest that is known to be good, or else the earliest."""
    return max((x for x in kept if x <= check.good_step), default=min(kept, default=None))
