"""A deadline for a call that holds Python's lock, as the start of MPI does.

No thread of ours runs meanwhile. So a small process prints the message, and faulthandler, which
needs no lock but can print only tracebacks, ends this one.
"""

import faulthandler
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_A_DAY = 24 * 3600
_HEAD_START_SECONDS = 2
_MESSENGER = """\
import sys, threading
timer = threading.Timer(float(sys.argv[1]), sys.stderr.write, [sys.argv[2]])
timer.start()
sys.stdin.read()
timer.cancel()
"""


@contextmanager
def exit_after(seconds: float, message: str) -> Iterator[None]:
    """If the block lasts longer, print `message` and exit with status 1."""
    seconds = min(seconds, _A_DAY)
    command = [sys.executable, "-I", "-S", "-c", _MESSENGER, str(seconds), f"{message}\n"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as messenger,
        Path(os.devnull).open("w") as nowhere,
    ):
        faulthandler.dump_traceback_later(seconds + _HEAD_START_SECONDS, exit=True, file=nowhere)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            messenger.kill()  # A process that MPI has forked may hold its pipe open.
