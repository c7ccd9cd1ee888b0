"""A rank that is killed cannot say so, and MPI's launchers do not say which it was.

So on Linux the process that the launcher starts forks the rank, and stays behind to tell its fate.
"""

import atexit
import os
import signal
import socket
import sys
import threading
import warnings
from contextlib import suppress
from typing import NoReturn

from jarilo.cluster.launcher import own_name

_tie: socket.socket | None = None


def supervise() -> None:
    """Returns in the child. It must come before MPI and the devices start."""
    global _tie
    if sys.platform != "linux" or "mpi4py.MPI" in sys.modules:
        return
    name = own_name()
    ours, theirs = socket.socketpair()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # BLAS's threads are fit for a fork.
        child = os.fork()
    if child:
        theirs.close()
        _await_end(name, child, ours)
    ours.close()
    _tie = theirs
    atexit.register(dismiss)
    threading.Thread(target=_die_with_supervisor, args=(name, theirs), daemon=True).start()


def dismiss() -> None:
    """This rank's end is in order, or has been explained."""
    if _tie is not None:
        with suppress(OSError):
            _tie.send(b".")


def die(number: int = signal.SIGTERM) -> NoReturn:
    """Before MPI has started, MPICH's launcher ends a job only if a rank dies of a signal."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)


def _await_end(name: str, child: int, tie: socket.socket) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Launchers signal the whole process group.
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(child, number))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    tie.setblocking(False)
    is_explained = False
    with suppress(BlockingIOError):
        is_explained = bool(tie.recv(1))
    if not is_explained and status < 0:
        _say(f"{name} was killed by signal {-status} ({signal.strsignal(-status)})")
    elif not is_explained:
        _say(f"{name} exited early, with status {status}")
        status = status or 1
    if status in (-signal.SIGTERM, -signal.SIGKILL):
        die(-status)
    os._exit(status if status >= 0 else 128 - status)


def _die_with_supervisor(name: str, tie: socket.socket) -> NoReturn:
    with suppress(OSError):
        tie.recv(1)
    _say(f"{name} was killed")
    os._exit(1)


def _say(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"jarilo: {message}\n".encode())
