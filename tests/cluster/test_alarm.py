"""The deadline for the start of MPI."""

import subprocess
import sys

from jarilo.cluster import alarm

# PyDLL keeps Python's lock during a call.
STUCK = """\
import ctypes, runpy, sys
exit_after = runpy.run_path(sys.argv[1])["exit_after"]
with exit_after(99, "in time"):
    pass
with exit_after(0.1, "too late"):
    ctypes.PyDLL(None).sleep(99)
"""


def test_only_a_block_that_is_late_ends_the_process_with_its_message():
    command = [sys.executable, "-c", STUCK, alarm.__file__]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stderr) == (1, "too late\n")
