"""An Array as rows of its last axis. Of packed tokens, `used` holds how many count."""

from typing import Any

from numpy.typing import NDArray

from jarilo.devices import Array


def rows_of(array: Array, used: Array | None) -> NDArray[Any]:
    return array.mem.reshape(-1, array.shape[-1])[: used.mem.item() if used else None]


def extent(array: Array, used: Array | None) -> tuple[Array | None, int, int]:
    """For IN_USE in dialect.inc."""
    return used, array.size // array.shape[-1], array.shape[-1]
