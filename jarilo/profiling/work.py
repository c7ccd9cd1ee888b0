"""The arithmetic that a profile credits to launches, and to code on the host."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from jarilo.devices import Launch

# While a profile is taken: the multiply-adds that the running unit has made on the host.
on_host: ContextVar[list[int] | None] = ContextVar("on_host", default=None)


@dataclass(frozen=True, eq=False)
class Work:
    """A product that some launches make together."""

    product: Any
    title: str
    multiply_adds: int
    launches: int

    def of_one_launch(self) -> float:
        """In the latest minibatch. This waits for the device."""
        return self.multiply_adds * self.product.share_in_use() / self.launches


_credits: WeakKeyDictionary[object, Work] = WeakKeyDictionary()


def credit(launches: Sequence[Launch], product: Any, title: str, multiply_adds: int) -> None:
    work = Work(product, title, multiply_adds, len(launches))
    _credits.update(dict.fromkeys(launches, work))


def credit_host(multiply_adds: int) -> None:
    if (counts := on_host.get()) is not None:
        counts.append(multiply_adds)


def work_of(launch: object) -> Work | None:
    return _credits.get(launch)
