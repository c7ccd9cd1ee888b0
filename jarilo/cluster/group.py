"""Group: the ranks of one job, as one of them sees them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from jarilo import validation
from jarilo.cluster import collectives, values
from jarilo.cluster.collectives import OPERATIONS, Rounds
from jarilo.cluster.transport import Bytes, RankError, Transport, as_bytes
from jarilo.cluster.watch import Watch
from jarilo.errors import JariloError, JariloValueError

T = TypeVar("T")
Buffers = Sequence[NDArray[Any]] | NDArray[Any]

DEFAULT_DEADLINE = 300.0


class Transfer(Generic[T]):
    """A collective that has begun. Leave its arrays alone until `wait` returns."""

    def __init__(self, group: "Group", rounds: Rounds[T]) -> None:
        if group.watch.is_broken:
            raise RankError(f"the job cannot go on after {group.watch.verdict()}")
        self._group, self._operation = group, group.watch.engine.start(rounds)

    @property
    def is_done(self) -> bool:
        return self._operation.is_done

    def wait(self) -> T:
        """Raises RankError if a rank has failed, or stays silent until the group's deadline."""
        return self._group.watch.wait(self._operation, self._group.deadline)


class Group:
    """Every rank must begin the same collectives in the same order. Any number may be under way.

    Arrays are contiguous numpy arrays. `deadline` is the longest that one wait lasts, in seconds.
    """

    def __init__(self, transport: Transport, *, deadline: float = DEFAULT_DEADLINE) -> None:
        self.rank, self.size, self.deadline = transport.rank, transport.size, deadline
        self.watch = Watch(transport)
        self._peers = collectives.peers(self.rank, self.size)

    @property
    def bytes_sent(self) -> int:
        """All that this rank has handed to the network, without the headers of MPI and TCP."""
        return self.watch.engine.bytes_sent

    @property
    def bytes_received(self) -> int:
        return self.watch.engine.bytes_received

    # Arrays. These return at once.

    def allreduce(self, array: NDArray[Any], op: str = "sum") -> Transfer[None]:
        """Replace `array` by the "sum", "max" or "min" over the ranks: the same bits on each."""
        operation = OPERATIONS[validation.choice("op", op, OPERATIONS)]
        flat = as_bytes(array).view(array.dtype)
        return Transfer(self, collectives.allreduce(self.rank, self.size, flat, operation))

    def allgather(self, message: NDArray[Any], into: Buffers) -> Transfer[list[int]]:
        """Rank r's `message` lands at the start of everyone's `into[r]`, which may be longer.

        The wait gives each message's length in bytes.
        """
        return self.alltoall([message] * self.size, into)

    def alltoall(self, messages: Buffers, into: Buffers) -> Transfer[list[int]]:
        """Like `allgather`, but rank p gets `messages[p]`."""
        if len(messages) != self.size or len(into) != self.size:
            raise JariloValueError(f"{self.size} ranks take as many messages and places for them")
        outgoing, places = [as_bytes(each) for each in messages], [as_bytes(row) for row in into]
        return Transfer(self, collectives.alltoall(self.rank, outgoing, places))

    # JSON values, in which numpy arrays may stand. These wait.

    def share(self, value: Any) -> list[Any]:
        """Every rank's value, in rank order."""
        return self._collect(values.encode(value), self._peers, self._peers)

    def gather(self, value: Any) -> list[Any] | None:
        """Every rank's value on rank 0, and None elsewhere."""
        if self.rank == 0:
            return self._collect(values.encode(value), [], self._peers)
        self._deliver(values.encode(value), [0], [])
        return None

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value."""
        if self.rank != 0:
            return values.decode(self._deliver(values.encode(None), [], [0])[0])
        message = values.encode(value)
        self._deliver(message, self._peers, [])
        return values.decode(message)

    # Failing

    @contextmanager
    def guard(self) -> Iterator[None]:
        """If this block fails on one rank, the others raise a RankError that says where and why.

        The group stays usable only if it fails on all of them at the same point.
        """
        try:
            yield
        except BaseException as error:
            if self.size > 1 and self.rank not in self.watch.departures:
                self.watch.depart(describe(error))
                self.watch.settle()
            raise

    def close(self) -> None:
        self.watch.engine.close()

    def _deliver(self, message: Bytes, to: list[int], senders: list[int]) -> dict[int, Bytes]:
        return Transfer(self, collectives.unsized(message, to, senders)).wait()

    def _collect(self, message: Bytes, to: list[int], senders: list[int]) -> list[Any]:
        arrivals = {**self._deliver(message, to, senders), self.rank: message}
        return [values.decode(arrivals[rank]) for rank in range(self.size)]


def describe(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it exited early, with status {error.code or 0}"
    if isinstance(error, KeyboardInterrupt):
        return "it was interrupted"
    return str(error) if isinstance(error, JariloError) else f"{type(error).__name__}: {error}"
