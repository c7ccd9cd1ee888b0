"""Starting ranks on this machine, and recognizing a process that a launcher has started."""

import ctypes
import importlib.util
import os
import platform
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from jarilo.cluster.mpi import INSTALL_ADVICE
from jarilo.cluster.placement import placement, without_launchers
from jarilo.errors import JariloError

_ON_THIS_MACHINE = {
    # Inside a batch job, MPICH would spread the ranks over all of its hosts.
    "HYDRA_RMK": "user",
    "HYDRA_LAUNCHER": "fork",
    # Open MPI would refuse root and more ranks than cores, and we divide the cores ourselves.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
_LAUNCHED_BY = "JARILO_LAUNCHED_BY"
_PR_SET_PDEATHSIG = 1
# Programs such as `timeout` send one signal twice: to the process, and to its group.
ECHO_SECONDS = 0.1


def launched_as() -> tuple[int, int | None]:
    """This process's rank and the number of ranks, which is None if only MPI can tell."""
    place = placement()
    return (0, 1) if place is None else (place.rank, place.size)


def own_name() -> str:
    return f"rank {launched_as()[0]} on {platform.node()}"


def launch(ranks: int, command: Sequence[str]) -> int:
    """Run `command` as a job on this machine, and give its exit status.

    The ranks get a first signal, so that they can save. A second one kills the job.
    """
    if _LAUNCHED_BY in os.environ:  # Each would start as many again, without end.
        raise JariloError(
            f"{os.environ[_LAUNCHED_BY]} does not tell its processes their ranks: use the mpiexec "
            "of MPICH or Open MPI"
        )
    program = mpiexec()
    with subprocess.Popen(
        [program, "-n", str(ranks), *command],
        stdin=subprocess.DEVNULL,
        env={**_ON_THIS_MACHINE, **without_launchers(os.environ), _LAUNCHED_BY: program},
        start_new_session=True,  # Ctrl-C must reach it once, through us: twice is a kill.
        preexec_fn=_ending_with_us() if sys.platform == "linux" else None,
    ) as job:
        received: list[tuple[int, float]] = []

        def pass_on(number: int, _: object) -> None:
            received.append((number, time.monotonic()))
            if len(received) == 1:
                job.send_signal(number)
            elif received[-1][1] - received[0][1] > ECHO_SECONDS:
                job.kill()

        names = [name for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
        numbers = [getattr(signal, name) for name in names]
        handled = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        former = {number: signal.signal(number, pass_on) for number in handled}
        try:
            status = job.wait()
        finally:
            for number, handler in former.items():
                signal.signal(number, handler)
    if received:  # A launcher's own status may then be anything, even 0.
        return 128 + received[0][0]
    return status if status >= 0 else 128 - status


def _ending_with_us() -> Callable[[], object]:
    """For a child to call, so that no job outlives a launcher that is killed."""
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def mpiexec() -> str:
    """That beside mpi4py's library comes first: the one that is named, or this environment's."""
    places = [sysconfig.get_path("scripts"), str(Path(sys.executable).parent), *os.get_exec_path()]
    if library := os.environ.get("MPI4PY_LIBMPI"):
        places.insert(0, str(Path(library).parent.parent / "bin"))
    found = shutil.which("mpiexec", path=os.pathsep.join(places))
    if found is None or importlib.util.find_spec("mpi4py") is None:
        raise JariloError(INSTALL_ADVICE)
    return found
