"""Ctrl-C and SIGTERM for a command that has something to save before it ends."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from jarilo.cluster.launcher import ECHO_SECONDS, launched_as

# A rank gets each signal from its launcher and from its supervisor, which may be slow.
_RANKS_ECHO_SECONDS = 3.0
_NOTICE = b"Saving at the end of this step or epoch. A second signal ends the run at once.\n"

_is_command = False


class Interrupted(KeyboardInterrupt):
    """The end of a command by the signal `number`. The message says what is saved."""

    def __init__(self, number: int, saved: str = "") -> None:
        word = "interrupted" if number == signal.SIGINT else "terminated"
        super().__init__(f"{word}; {saved}" if saved else word)
        self.status = 128 + number


@contextmanager
def as_command() -> Iterator[None]:
    """Let `deferred` take effect. The signals of a script or a notebook are not ours."""
    global _is_command
    _is_command = True
    try:
        yield
    finally:
        _is_command = False


@contextmanager
def deferred() -> Iterator[Callable[[], int] | None]:
    """Hold a first signal back until the block ends. A second one raises Interrupted at once.

    This gives a function for the number of the waiting signal or 0, or None outside a command.
    """
    if not _is_command or threading.current_thread() is not threading.main_thread():
        yield None
        return
    waiting, since = 0, 0.0
    rank, ranks = launched_as()
    echo = ECHO_SECONDS if ranks == 1 else _RANKS_ECHO_SECONDS

    def note(number: int, _: object) -> None:
        nonlocal waiting, since
        if not waiting:
            waiting, since = number, time.monotonic()
            if not rank:
                with suppress(OSError):
                    os.write(2, _NOTICE)  # The signal may have come in the middle of a print.
        elif time.monotonic() - since > echo:
            raise Interrupted(number)

    handled = (x for x in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(x) != signal.SIG_IGN)
    former = {number: signal.signal(number, note) for number in handled}
    try:
        yield lambda: waiting
    finally:
        if waiting:  # An echo must not kill the command while it says why it ends.
            time.sleep(max(0, min(since + ECHO_SECONDS - time.monotonic(), ECHO_SECONDS)))
        for number, handler in former.items():
            signal.signal(number, handler)
    if waiting:
        raise Interrupted(waiting, "the run had ended, and is saved")
