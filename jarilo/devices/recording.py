"""Recordings of launches, which are made again without the host code that chose them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# Where this thread's launches are noted, each a Bound. Threads may share a device.
tape: ContextVar[list[Any] | None] = ContextVar("tape", default=None)
# A recording holds for as long as this is the object that it was made under.
edition = object()


def outdate() -> None:
    """Say that something has changed which a recording may rest on. That is rare, so all go."""
    global edition
    edition = object()


@contextmanager
def noting(launches: list[Any]) -> Iterator[None]:
    """The launches within are made as ever, and are also added to `launches`."""
    token = tape.set(launches)
    try:
        yield
    finally:
        tape.reset(token)
