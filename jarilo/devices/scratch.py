"""Folders that belong to one process and go with it, even if it is killed.

The owner holds a lock on a file in its folder. Whoever makes a new folder removes those beside it
whose lock is free.
"""

import atexit
import hashlib
import os
import platform
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from jarilo.errors import DeviceError

_PREFIX = "jarilo-scratch-"
# A younger folder may not have been locked yet.
_GRACE_SECONDS = 60
# On a network disk, the locks of other hosts may be invisible.
_OTHER_HOSTS_GRACE_SECONDS = 30 * 24 * 3600


def private_folder(parent: Path) -> Path:
    """A new folder in `parent`, or else in the temporary one, where running code may be banned."""
    ours = f"{_PREFIX}{hashlib.sha256(platform.node().encode()).hexdigest()[:8]}-"
    for place in (parent, None):
        try:
            if place is not None:
                place.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=ours, dir=place)).absolute()
        except OSError:
            continue
        lock = _lock_of(folder)
        with suppress(OSError):  # Where locks do not work, no sweep gets one either.
            lock.acquire()
        atexit.register(_remove, folder, lock, os.getpid())
        for other in folder.parent.glob(f"{_PREFIX}*"):
            is_local = other.name.startswith(ours)
            _sweep(other, _GRACE_SECONDS if is_local else _OTHER_HOSTS_GRACE_SECONDS)
        return folder
    raise DeviceError(f"neither {parent} nor the temporary folder can be written")


def _lock_of(folder: Path) -> Any:
    from filelock import FileLock

    return FileLock(folder / "lock", timeout=0, thread_local=False)


def _sweep(folder: Path, grace_seconds: float) -> None:
    with suppress(OSError):
        if time.time() - folder.stat().st_mtime > grace_seconds:
            with _lock_of(folder):
                pass
            shutil.rmtree(folder, ignore_errors=True)


def _remove(folder: Path, lock: Any, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits this call.
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)
