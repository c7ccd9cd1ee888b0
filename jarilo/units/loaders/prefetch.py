"""Reading ahead in a thread, while the device works."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """Its thread ends when it is dropped. A read that fails raises when its result is taken."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="jarilo-prefetch")
        self._reads: dict[Hashable, Future[T]] = {}

    def expect(self, key: Hashable, read: Callable[[], T]) -> None:
        """Start `read`, unless one with this key is under way."""
        if key not in self._reads:
            self._reads[key] = self._thread.submit(read)

    def take(self, key: Hashable) -> T:
        return self._reads.pop(key).result()

    def clear(self) -> None:
        while self._reads:
            self._reads.popitem()[1].cancel()
