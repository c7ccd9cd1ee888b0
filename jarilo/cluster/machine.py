"""Dividing a machine's cores and GPUs among the ranks that run on it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jarilo.cluster.mpi import INSTALL_ADVICE
from jarilo.devices import Device
from jarilo.devices.probe import Candidate
from jarilo.devices.selection import list_devices
from jarilo.errors import JariloError


def allowed_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def share_of_cores(cores: Sequence[int], place: int, sharers: int) -> list[int]:
    """Shares are equal, since a device with more cores may round its sums otherwise."""
    each = len(cores) // sharers
    return sorted(cores, key=_physical_core)[place * each : (place + 1) * each]


def keep_to(cores: Sequence[int]) -> None:
    """Bind this process, and size its thread pools. With no core of its own, it takes a thread."""
    try:
        from threadpoolctl import threadpool_limits
    except ImportError as error:
        raise JariloError(INSTALL_ADVICE) from error
    threads = max(len(cores), 1)
    if not {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"} & set(os.environ):
        threadpool_limits(threads)
    if not {"POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"} & set(os.environ):
        os.environ["POCL_MAX_PTHREAD_COUNT"] = os.environ["POCL_CPU_MAX_CU_COUNT"] = str(threads)
    if cores and hasattr(os, "sched_setaffinity"):
        for thread in Path("/proc/self/task").glob("*"):
            with suppress(OSError):  # It may have ended meanwhile.
                os.sched_setaffinity(int(thread.name), cores)


def device_for(backend: str | Device | None, place: int) -> str | Device | None:
    """Where `backend` leaves a choice among like GPUs, a machine's ranks take them in turn."""
    if isinstance(backend, Device):
        return backend
    found = list_devices(backend or os.environ.get("JARILO_BACKEND") or "auto")
    alike = [x for x in found if not x.problem and _family(x) == _family(found[0])]
    return (
        backend if len(alike) < 2 or found[0].kind == "CPU" else alike[place % len(alike)].address
    )


def _family(candidate: Candidate) -> tuple[str, str]:
    """One GPU may be listed under CUDA and under OpenCL."""
    return candidate.kind, candidate.address.rpartition(":")[0]


def _physical_core(core: int) -> tuple[int, int]:
    """Sorts the hardware threads of one core side by side, so that they go to one rank."""
    siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    try:
        return int(siblings.read_text().replace("-", ",").split(",")[0]), core
    except (OSError, ValueError):
        return core, core
