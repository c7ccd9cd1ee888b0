"""Transport: messages from one rank to another. Every collective is built on this alone."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from jarilo.errors import JariloError, JariloTypeError

Bytes = NDArray[np.uint8]
Request = Any

TAGS = 32768  # as many as every MPI must have


class RankError(JariloError):
    """Another rank of the job has failed, has left, or is silent. The message names it."""


class Transport(Protocol):
    """No call blocks, and calls never overlap. Messages of one pair and tag keep their order."""

    rank: int
    size: int

    def send(self, peer: int, tag: int, message: Bytes) -> Request: ...

    def receive(self, peer: int | None, tag: int, into: Bytes) -> Request:
        """The message may be shorter than `into`. None stands for any peer."""

    def finished(self, requests: Sequence[Request]) -> dict[int, int]:
        """Move bytes. Gives the places of the requests that are done, with the bytes received."""

    def cancel(self, request: Request) -> None:
        """Take back a receive."""


def as_bytes(array: NDArray[Any]) -> Bytes:
    """The same memory, as a row of bytes."""
    if not isinstance(array, np.ndarray) or not array.flags.c_contiguous:
        raise JariloTypeError("ranks exchange contiguous numpy arrays")
    return array.reshape(-1).view(np.uint8)
