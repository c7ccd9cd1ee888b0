"""Engine: keeps collectives moving, and waits for them without burning a core.

MPI moves bytes only while it is being called, and spins when it is asked to wait. So we poll, with
naps in between: from the thread that waits, and from a helper thread while that one computes.
"""

import json
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from jarilo.cluster.collectives import Rounds
from jarilo.cluster.transport import TAGS, Bytes, Request, Transport

T = TypeVar("T")
Notice = dict[str, Any]

NOTICE_BYTES = 1 << 14
_NOTICE_TAG = 0
# MPI before 4.0 counts in ints. So a message goes as pieces of this size, and a shorter last one,
# which may be empty: the receiver does not know how long the message is.
PIECE_BYTES = 1 << 30

# A waiter naps for a share of the time that it has waited, which bounds the delay that it adds.
_NAP_SHARE = 1 / 32
_SHORTEST_NAP, _LONGEST_NAP = 50e-6, 1e-3
_HELPER_NAP, _IDLE_NAP = 1e-3, 0.1


class Operation(Generic[T]):
    """One collective on its way. All ranks give it the same `number`."""

    result: T

    def __init__(self, number: int, rounds: Rounds[T]) -> None:
        self.number, self.rounds = number, rounds
        self.is_done = False
        self.open_requests = 0
        self.arrived: dict[int, int] = {}


class _Purpose(NamedTuple):
    operation: Operation[Any] | None  # None for a notice
    peer: int | None
    buffer: Bytes  # It must live as long as its request.
    is_receive: bool


class Engine:
    """Beside the collectives it carries notices: small JSON values that need no appointment."""

    def __init__(self, transport: Transport, on_notice: Callable[[Notice], None]) -> None:
        self.transport, self._on_notice = transport, on_notice
        self.bytes_sent = 0
        self.started = 0
        self.error: Exception | None = None  # what ended the polling, in either thread
        self._requests: list[Request] = []
        self._purposes: list[_Purpose] = []
        self._unfinished: set[int] = set()
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._has_waiter = self._is_closed = False
        self._helper = threading.Thread(target=self._help, name="jarilo-transfers", daemon=True)

    def open(self) -> None:
        if self.transport.size > 1:
            self._listen()
            self._helper.start()

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()
        if self._helper.is_alive():
            self._helper.join()
        for request, purpose in zip(self._requests, self._purposes, strict=True):
            if purpose.is_receive and purpose.operation is None:
                self.transport.cancel(request)

    @property
    def finished(self) -> int:
        """The number of the first collective that this rank has yet to finish."""
        with self._lock:
            return min(self._unfinished, default=self.started)

    def start(self, rounds: Rounds[T]) -> Operation[T]:
        with self._lock:
            operation = Operation(self.started, rounds)
            self.started += 1
            self._unfinished.add(operation.number)
            self._advance(operation, None)
            self._poll()
        if not operation.is_done:
            self._wake.set()
        return operation

    def notify(self, peer: int, notice: Notice) -> None:
        message = np.frombuffer(json.dumps(notice).encode(), np.uint8)
        with self._lock:
            self._post(_Purpose(None, peer, message, False))
            self._poll()

    def wait(self, is_over: Callable[[], bool], seconds: float) -> bool:
        """Poll until `is_over`, and say whether that came in time."""
        began, self._has_waiter = time.monotonic(), True
        try:
            while not is_over():
                is_moving = self._poll()
                if is_over():
                    break
                waited = time.monotonic() - began
                if waited > seconds:
                    return False
                if not is_moving:
                    time.sleep(min(max(waited * _NAP_SHARE, _SHORTEST_NAP), _LONGEST_NAP))
            return True
        finally:
            self._has_waiter = False
            if self._unfinished:
                self._wake.set()

    def awaited(self, operation: Operation[Any]) -> list[int]:
        """The peers whose part in this collective is missing."""
        with self._lock:
            peers = {purpose.peer for purpose in self._purposes if purpose.operation is operation}
        return sorted(peer for peer in peers if peer is not None)

    def _help(self) -> None:
        while not self._is_closed:
            if self._unfinished and not self._has_waiter:
                time.sleep(_HELPER_NAP)
            else:
                self._wake.wait(_IDLE_NAP)
                self._wake.clear()
            while not self._has_waiter and self._poll():
                pass

    def _poll(self) -> bool:
        """Whether anything moved."""
        with self._lock:
            if self.error is not None or self._is_closed or not self._requests:
                return False
            try:
                done = self.transport.finished(self._requests)
                ended = [(self._purposes[place], length) for place, length in done.items()]
                for place in sorted(done, reverse=True):
                    del self._requests[place], self._purposes[place]
                for purpose, length in ended:
                    self._conclude(purpose, length)
            except Exception as error:  # The waiter raises it, whichever thread has met it.
                self.error = error
                return False
            return bool(done)

    def _conclude(self, purpose: _Purpose, length: int) -> None:
        operation, peer, buffer, is_receive = purpose
        if operation is None:
            if is_receive:
                self._listen()
                self._on_notice(json.loads(buffer[:length].tobytes()))
            return
        if is_receive and peer is not None:
            operation.arrived[peer] = operation.arrived.get(peer, 0) + length
            if length == PIECE_BYTES:
                self._post(_Purpose(operation, peer, buffer[length:], True))
        operation.open_requests -= 1
        if not operation.open_requests:
            self._advance(operation, operation.arrived)

    def _advance(self, operation: Operation[Any], arrived: Any) -> None:
        """Post the collective's next round, if it has one."""
        sends: Any = None
        receives: Any = None
        try:
            while not (sends or receives):
                sends, receives = operation.rounds.send(arrived)
                arrived = {}
        except StopIteration as end:
            operation.result, operation.is_done = end.value, True
            self._unfinished.discard(operation.number)
            return
        operation.arrived = {}
        for peer, buffer in receives.items():
            self._post(_Purpose(operation, peer, buffer, True))
        for peer, buffer in sends.items():
            for start in range(0, buffer.size + 1, PIECE_BYTES):
                self._post(_Purpose(operation, peer, buffer[start:], False))
            self.bytes_sent += buffer.size

    def _listen(self) -> None:
        self._post(_Purpose(None, None, np.empty(NOTICE_BYTES, np.uint8), True))

    def _post(self, purpose: _Purpose) -> None:
        """Send or receive the first piece of its buffer."""
        tag = _NOTICE_TAG
        if (operation := purpose.operation) is not None:
            tag = 1 + operation.number % (TAGS - 1)
            operation.open_requests += 1
        post: Any = self.transport.receive if purpose.is_receive else self.transport.send
        self._requests.append(post(purpose.peer, tag, purpose.buffer[:PIECE_BYTES]))
        self._purposes.append(purpose)
