"""Why the processes of a launcher cannot be the ranks of one job, and what to do about it."""

import os
import shutil
import sysconfig
from typing import NamedTuple

from jarilo.cluster.placement import PMIX, SRUN, Placement
from jarilo.errors import JariloError

_ALONE = "For a separate run in each process, give --workers 1, or workers=1 in Python"


class LauncherError(JariloError):
    """All processes meet it, so none has to end the others."""


class Library(NamedTuple):
    """The MPI that mpi4py has loaded."""

    vendor: str
    version: tuple[int, ...]
    description: str  # MPICH's own has its build options


def check_launcher(place: Placement) -> None:
    launcher = place.launcher
    if not launcher.has_mpi:
        raise LauncherError(
            f"{launcher.name} has started {_count(place)} ({launcher.rank} is {place.rank}), and "
            "cannot join them by MPI. Leave it out, and run `jarilo train FILE --workers N` or "
            f"`mpiexec -n N python SCRIPT.py`. {_ALONE}"
        )


def check_library(place: Placement, library: Library) -> None:
    """These pairs would abort as MPI starts, without a useful word."""
    offers_pmix = "PMIX_RANK" in os.environ
    offers_pmi = "PMI_FD" in os.environ or "PMI_PORT" in os.environ
    needs_pmix = library.vendor == "Open MPI" and library.version >= (5,)
    lacks_pmix = "MPICH configure:" in library.description and "pmix" not in library.description
    if (needs_pmix and not offers_pmix) or (lacks_pmix and offers_pmix and not offers_pmi):
        raise _mismatch(place, library)


def check_size(place: Placement, library: Library, size: int) -> None:
    """An MPI that does not know the launcher makes a job of each process."""
    knows_pmix = library.vendor == "Open MPI" or "pmix" in library.description
    is_doubtful = place.has_siblings or (place.launcher is PMIX and not knows_pmix)
    if place.size not in (None, size) or (is_doubtful and size == 1):
        raise _mismatch(place, library)


def _mismatch(place: Placement, library: Library) -> LauncherError:
    if place.launcher is SRUN:
        advice = f"Give srun --mpi={'pmix' if library.vendor == 'Open MPI' else 'pmi2'}"
    else:
        beside = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
        own = f" ({beside})" if beside and "MPI4PY_LIBMPI" not in os.environ else ""
        advice = (
            f"Use the mpiexec of {library.vendor}{own}, or set MPI4PY_LIBMPI to the path of the "
            "libmpi.so that belongs to the launcher"
        )
    return LauncherError(
        f"{place.launcher.name} has started {_count(place)}, but mpi4py has loaded "
        f"{library.vendor}, which cannot join them that way. {advice}. {_ALONE}"
    )


def _count(place: Placement) -> str:
    return f"{place.size} processes" if place.size else "its processes"
