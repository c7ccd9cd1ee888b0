"""Locks on files. The system frees them when their process ends, however it ends."""

import errno
import os
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from jarilo.errors import JariloValueError
from jarilo.storage import writing

LOCK = ".lock"
# A process that has just been killed may take a moment to go.
_PATIENCE_SECONDS, _PAUSE_SECONDS = 2.0, 0.05
_HELD_BY_ANOTHER = (errno.EAGAIN, errno.EACCES)

_held: "weakref.WeakSet[IO[bytes]]" = weakref.WeakSet()


def take(lock: IO[bytes]) -> None:
    """Lock a file until it is closed, or raise OSError. This never waits."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def holding(folder: Path) -> Iterator[bool]:
    """Keep other processes out of a folder, and say whether its disk has locks for that.

    The folder is made if need be, and then removed again if it stays empty.
    """
    made = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    path = folder / LOCK
    try:
        with writing(path):
            lock, is_locked = _wait_for(path)
        _held.add(lock)
        try:
            yield is_locked
        finally:
            _release(lock, path)
    finally:
        with suppress(OSError, ValueError):
            for each in made:
                each.rmdir()


def _wait_for(path: Path) -> tuple[IO[bytes], bool]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as closing:
            lock = closing.enter_context(path.open("ab"))
            is_free = is_locked = False
            try:
                take(lock)
                # Its last holder may have removed it since we opened it.
                is_free = is_locked = os.path.samestat(os.fstat(lock.fileno()), path.stat())
            except OSError as error:
                is_free = error.errno not in (*_HELD_BY_ANOTHER, errno.ENOENT)
            if is_free:
                closing.pop_all()
                return lock, is_locked
        if time.monotonic() > deadline:
            raise JariloValueError(
                f"{path.parent} is in use by another run: end that, or choose another folder"
            )
        time.sleep(_PAUSE_SECONDS)


def _release(lock: IO[bytes], path: Path) -> None:
    """The file goes while it is still ours. Windows removes only one that nobody has open."""
    if lock.closed:  # as in a forked child
        return
    if sys.platform == "win32":
        lock.close()
    with suppress(OSError):
        path.unlink()
    lock.close()


def _disown() -> None:
    """A forked child would keep its parent's locks alive."""
    for lock in _held:
        lock.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
