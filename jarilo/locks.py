"""The lock on a run's folder. The system frees it when its process ends, however it ends."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jarilo.errors import JariloValueError
from jarilo.storage import writing

LOCK = ".lock"
_PATIENCE_SECONDS = 2.0  # A process that has just been killed may take a moment to go.


@contextmanager
def holding(folder: Path) -> Iterator[bool]:
    """Keep other processes out of a folder, and say whether its disk has locks for that.

    The folder is made if need be, and then removed again if it stays empty.
    """
    from filelock import FileLock, Timeout

    made = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    path, is_locked = folder / LOCK, False
    with ExitStack() as stack:
        for each in reversed(made):
            stack.callback(_try, each.rmdir)
        with writing(path):
            folder.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
        try:
            stack.enter_context(FileLock(path, timeout=_PATIENCE_SECONDS))
            is_locked = True
        except Timeout:
            raise JariloValueError(
                f"{folder} is in use by another run: end that, or choose another folder"
            ) from None
        except (OSError, NotImplementedError):
            pass
        stack.callback(_try, path.unlink)  # while it is still ours
        yield is_locked


def _try(removal: Callable[[], None]) -> None:
    with suppress(OSError, ValueError):
        removal()
