"""Placement: this process among those that a launcher has started, as its variables tell."""

import os
from collections.abc import Mapping
from typing import Literal, NamedTuple

from jarilo.cluster import slurm


class Launcher(NamedTuple):
    """`rank`, `size` and `local_size` name variables. The last counts one machine's processes."""

    name: str
    rank: str
    size: str = ""
    local_size: str = ""
    has_mpi: bool = True  # whether MPI can join its processes
    # An mpiexec starts its helpers through a scheduler, whose variables then reach the ranks.
    role: Literal["mpiexec", "scheduler", "other"] = "mpiexec"
    mark: str = ""  # a variable that must be there too


SRUN = Launcher("srun", slurm.RANK, slurm.SIZE, role="scheduler")
PMIX = Launcher("a PMIx launcher, such as prterun,", "PMIX_RANK")
# Launchers start one another, and the likelier to be the innermost come first.
LAUNCHERS = (
    Launcher("torchrun", "RANK", "WORLD_SIZE", "", False, "other", mark="TORCHELASTIC_RUN_ID"),
    Launcher("Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    Launcher("mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    Launcher("mpirun_rsh", "MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE"),
    Launcher("mpirun_rsh", "MPIRUN_RANK", "MPIRUN_NPROCS"),
    Launcher("mpiexec", "PMI_RANK", "PMI_SIZE"),  # of MPICH, Intel MPI, MS-MPI and more
    Launcher("mpiexec", "PMI_ID", local_size="MPI_LOCALNRANKS", mark="PMI_PORT"),
    Launcher("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    Launcher("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    Launcher("poe", "MP_CHILD", "MP_PROCS"),
    Launcher("the mpiexec of PALS", "PALS_RANKID", local_size="PALS_LOCAL_SIZE"),
    Launcher("aprun", "ALPS_APP_PE"),
    PMIX,
    SRUN,
    Launcher("pbsdsh", "PBS_VNODENUM", has_mpi=False, role="scheduler"),
    Launcher("horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE", has_mpi=False, role="other"),
    # DeepSpeed, Accelerate and Kubeflow follow torchrun. Users set these under MPI too.
    Launcher("a launcher for PyTorch", "RANK", "WORLD_SIZE", has_mpi=False, role="other"),
)

_is_ignored = False


class Placement(NamedTuple):
    launcher: Launcher
    rank: int
    size: int | None  # None if only MPI can tell
    has_siblings: bool  # for certain


def placement() -> Placement | None:
    """None for a process that is alone."""
    if _is_ignored:
        return None
    variables = slurm.without_inherited(os.environ)
    found = [place for launcher in LAUNCHERS if (place := _read(launcher, variables))]
    by_mpiexec = [place for place in found if place.launcher.role == "mpiexec"]
    for place in found:
        if place.has_siblings and not (by_mpiexec and place.launcher.role == "scheduler"):
            return place
    is_unknown = by_mpiexec and all(place.size is None for place in by_mpiexec)
    return by_mpiexec[0] if is_unknown else None


def ignore_launcher() -> None:
    """From now on, this process is alone."""
    global _is_ignored
    _is_ignored = True


def without_launchers(variables: Mapping[str, str]) -> dict[str, str]:
    """For new ranks: a launcher that has started this process must not speak for them."""
    names = {name for launcher in LAUNCHERS for name in (launcher.rank, launcher.size)}
    connections = ("PMI_FD", "PMI_PORT", "PMIX_NAMESPACE", "PMIX_SERVER_")
    return {
        name: value
        for name, value in variables.items()
        if name not in names and not name.startswith(connections)
    }


def _read(launcher: Launcher, variables: Mapping[str, str]) -> Placement | None:
    rank, size, local_size = (
        int(text) if (text := variables.get(name, "")).isdecimal() else None
        for name in (launcher.rank, launcher.size, launcher.local_size)
    )
    lacks_mark = launcher.mark and launcher.mark not in variables
    if rank is None or (launcher.size and not size) or lacks_mark:
        return None
    return Placement(launcher, rank, size, (size or local_size or 1) > 1 or (rank > 0 and not size))
