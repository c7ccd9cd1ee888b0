"""A timeline in Chrome's trace-event JSON, which Perfetto opens.

Each worker is a process with two tracks: its units on the host, and its kernels on the device.
"""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

from jarilo.profiling.clocks import Span
from jarilo.profiling.figures import KernelCost

MAX_EVENTS = 50_000  # of one worker
_HOST, _DEVICE = 1, 2

Event = dict[str, Any]


class Trace:
    """One worker's events. Until they are `merged`, their times are nanoseconds of the calendar."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._offset = time.time_ns() - time.perf_counter_ns()
        self._ends = {_HOST: 0, _DEVICE: 0}

    def add(
        self,
        unit: str,
        place: Mapping[str, Any],
        on_host: Span,
        kernels: Sequence[tuple[KernelCost, Span]],
    ) -> None:
        """A unit's turn. On the device's track, the unit encloses its kernels."""
        if len(self.events) + len(kernels) + 2 > MAX_EVENTS:
            return
        self._slice(unit, "unit", _HOST, self._next(_HOST, on_host), place)
        spans = [self._next(_DEVICE, span) for _, span in kernels]
        if spans:
            self._slice(unit, "unit", _DEVICE, (spans[0][0], spans[-1][1]), place)
        for (kernel, _), span in zip(kernels, spans, strict=True):
            facts = {"program": kernel.program, "product": kernel.product or "none"}
            self._slice(kernel.name, "kernel", _DEVICE, span, facts)

    def _next(self, track: int, span: Span) -> tuple[int, int]:
        """Slices must nest, which rounding and the drift between two clocks could undo."""
        start = max(round(1e9 * span[0]) + self._offset, self._ends[track] + 2)
        self._ends[track] = start + max(round(1e9 * (span[1] - span[0])), 1)
        return start, self._ends[track]

    def _slice(
        self, name: str, kind: str, track: int, span: tuple[int, int], facts: Mapping[str, Any]
    ) -> None:
        times = {"ts": span[0], "dur": span[1] - span[0]}
        self.events.append(
            {"name": name, "cat": kind, "ph": "X", "tid": track, **times, "args": facts}
        )


def merged(workers: Sequence[tuple[str, Sequence[Event]]]) -> bytes:
    """The file for these devices' names and events. It counts microseconds from the first event."""
    zero = min((event["ts"] for _, events in workers for event in events), default=0)
    merged: list[Event] = []
    for rank, (device, events) in enumerate(workers):
        pid = rank + 1  # Perfetto keeps 0 for the system's idle task.
        tracks = {_HOST: "host", **({_DEVICE: device} if _has_kernels(events) else {})}
        merged.append(_name("process_name", f"worker {rank}", pid=pid))
        merged += [_name("thread_name", x, pid=pid, tid=_tid(pid, i)) for i, x in tracks.items()]
        for event in events:
            times = {"ts": (event["ts"] - zero) / 1000, "dur": event["dur"] / 1000}
            merged.append({**event, **times, "pid": pid, "tid": _tid(pid, event["tid"])})
    return json.dumps({"traceEvents": merged}, separators=(",", ":")).encode()


def _has_kernels(events: Sequence[Event]) -> bool:
    return any(event["tid"] == _DEVICE for event in events)


def _tid(pid: int, track: int) -> int:
    """As in an operating system, no two threads or processes share a number."""
    return 100_000 * track + pid


def _name(kind: str, name: str, **owner: int) -> Event:
    return {"name": kind, "ph": "M", **owner, "args": {"name": name}}
