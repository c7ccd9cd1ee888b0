"""The collectives, as rounds of messages that go straight to the ranks that need them.

MPI's own choose their algorithms in secret, and some send twice the bytes. These take one round or
two, however many ranks there are, and their traffic is known: with n ranks and B bytes, a rank
sends 2B(n-1)/n in `allreduce` and B(n-1) in `allgather`.
"""

from collections.abc import Generator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from jarilo.cluster.transport import Bytes, RankError, as_bytes

T = TypeVar("T")

# Up to here a second round costs more than the bytes that it saves.
_TINY_BYTES = 256


class Round(NamedTuple):
    """What goes to each peer, and where each peer's message lands."""

    sends: Mapping[int, Bytes]
    receives: Mapping[int, Bytes]


# A collective yields a round, and is given the bytes that arrived from each peer.
Rounds = Generator[Round, Mapping[int, int], T]


def peers(rank: int, size: int) -> list[int]:
    """The others, starting from the next, so that not all ranks send to the same one first."""
    return [(rank + distance) % size for distance in range(1, size)]


def alltoall(rank: int, messages: Sequence[Bytes], into: Sequence[Bytes]) -> Rounds[list[int]]:
    others, own = peers(rank, len(into)), messages[rank]
    into[rank][: own.size] = own
    arrived = yield Round({p: messages[p] for p in others}, {p: into[p] for p in others})
    return [arrived.get(peer, own.size) for peer in range(len(into))]


def allreduce(rank: int, size: int, values: NDArray[Any]) -> Rounds[None]:
    """Each rank sums one share and hands it round; or all of it, where that costs no more."""
    if size == 1:
        return
    is_whole = size == 2 or values.nbytes <= _TINY_BYTES
    shares = [values] * size if is_whole else np.array_split(values, size)
    others, own = peers(rank, size), shares[rank]
    terms = [own if peer == rank else np.empty_like(own) for peer in range(size)]
    yield from _exactly({p: shares[p] for p in others}, {p: terms[p] for p in others})
    _add(terms, own)
    if not is_whole:
        yield from _exactly(dict.fromkeys(others, own), {p: shares[p] for p in others})


def unsized(messages: Mapping[int, Bytes], senders: Sequence[int]) -> Rounds[dict[int, Bytes]]:
    """Messages of any length: the lengths go first."""
    lengths = {peer: np.zeros(1, "<i8") for peer in senders}
    yield from _exactly({p: np.array([x.size], "<i8") for p, x in messages.items()}, lengths)
    arrivals = {peer: np.empty(int(length[0]), np.uint8) for peer, length in lengths.items()}
    yield from _exactly(messages, arrivals)
    return arrivals


def _exactly(sends: Mapping[int, NDArray[Any]], into: Mapping[int, NDArray[Any]]) -> Rounds[None]:
    arrived = yield Round(
        {peer: as_bytes(array) for peer, array in sends.items()},
        {peer: as_bytes(array) for peer, array in into.items()},
    )
    for peer, array in into.items():
        if arrived[peer] != array.nbytes:
            raise RankError(
                f"rank {peer} is out of step: it sent {arrived[peer]} bytes, not {array.nbytes}"
            )


@np.errstate(over="ignore", invalid="ignore")
def _add(terms: Sequence[NDArray[Any]], out: NDArray[Any]) -> None:
    """In rank order, so that every rank rounds alike. Overflow is the caller's to notice."""
    np.add(reduce(np.add, terms[:-1]), terms[-1], out=out)
