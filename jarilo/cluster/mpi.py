"""The transport on MPI, and the only file that imports mpi4py."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from jarilo.cluster import refusals
from jarilo.cluster.alarm import exit_after
from jarilo.cluster.placement import Placement
from jarilo.cluster.transport import Bytes, RankError, Request
from jarilo.errors import JariloError

INSTALL_ADVICE = "several workers need MPI: pip install '.[mpi]'"


def unlink_shared_memory() -> None:
    """MPICH leaves a megabyte for each rank in /dev/shm whenever a job fails, until that is full.

    Once all ranks have mapped its files, they need no names, and go with the last rank.
    """
    with suppress(OSError):
        mapped = Path("/proc/self/maps").read_text(errors="replace")
        for name in set(re.findall(r" (/dev/shm/mpich_shm_\w+)$", mapped, re.MULTILINE)):
            Path(name).unlink(missing_ok=True)


class MPITransport:
    """All ranks of the job, on a communicator that the user's own MPI calls do not share."""

    def __init__(self, place: Placement, deadline: float) -> None:
        self._mpi = mpi = _load()
        vendor, version = mpi.get_vendor()
        library = refusals.Library(vendor, version, mpi.Get_library_version())
        refusals.check_library(place, library)
        complaint = (
            f"jarilo: MPI has not started within {deadline:g} s: a rank has ended or is stuck "
            "before its training, or the hosts cannot reach each other"
        )
        with exit_after(deadline, complaint):
            if not mpi.Is_initialized():
                mpi.Init_thread(mpi.THREAD_MULTIPLE)
            self._comm = mpi.COMM_WORLD.Dup()
        if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
            raise JariloError("this MPI does not allow threads, which move the gradients")
        self.rank: int = self._comm.Get_rank()
        self.size: int = self._comm.Get_size()
        refusals.check_size(place, library, self.size)

    def send(self, peer: int, tag: int, message: Bytes) -> Request:
        return self._comm.Isend([message, self._mpi.BYTE], peer, tag)

    def receive(self, peer: int | None, tag: int, into: Bytes) -> Request:
        source = self._mpi.ANY_SOURCE if peer is None else peer
        return self._comm.Irecv([into, self._mpi.BYTE], source, tag)

    def finished(self, requests: Sequence[Request]) -> dict[int, int]:
        mpi = self._mpi
        statuses: list[Request] = []
        try:
            places = mpi.Request.Testsome(requests, statuses) or ()
        except mpi.Exception as error:
            raise RankError(f"a rank is out of step or out of reach: {error}") from None
        return {
            place: status.Get_count(mpi.BYTE)
            for place, status in zip(places, statuses, strict=False)
        }

    def cancel(self, request: Request) -> None:
        request.Cancel()
        request.Wait()

    def abort(self, status: int) -> NoReturn:
        """End every rank, even one that is stuck. The cause has been printed, so MPI is hushed."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        self._mpi.COMM_WORLD.Abort(status)
        os._exit(status)


def _load() -> Any:
    """mpi4py's MPI, which has not started unless the user has imported it."""
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second is for a missing library.
        raise JariloError(f"{INSTALL_ADVICE} ({error})") from error
    return MPI
