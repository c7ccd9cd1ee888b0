"""Replaying the stretches of a loop that lie between host units, from recorded launches.

A stretch is recorded when it comes round the second time. It is replayed while the Bools that it
has read are as they were, and nothing has changed in its units. Otherwise the units run themselves,
and so follow the change or refuse it.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from jarilo.devices import Array, KernelDevice, recording
from jarilo.devices.program import Bound
from jarilo.graph import gates
from jarilo.graph.run_order import Cursor
from jarilo.graph.unit import GATES, Unit

# Runs a cursor's unit unless it is skipped, and gives the next cursor.
Advance = Callable[[Cursor], Cursor | None]

# Beyond so many states of one stretch's gates, looking for a recording costs what it saves.
_MAX_RECORDINGS = 16


class Player:
    """Serves one run of one workflow."""

    def __init__(self, device: KernelDevice, advance: Advance) -> None:
        self._device, self._advance = device, advance
        self._edition = recording.edition
        self._recordings: dict[Cursor, list[_Stretch]] = {}
        self._replayable: dict[Unit, bool] = {}

    def advance_far(self, cursor: Cursor) -> Cursor | None:
        """Take this turn, or all from here to the next host unit's."""
        if self._edition is not recording.edition:
            self._edition, self._recordings, self._replayable = recording.edition, {}, {}
        if not self._may_replay(cursor.unit) or self._device.watcher is not None:
            return self._advance(cursor)
        known = self._recordings.get(cursor)
        for stretch in known or ():
            if stretch.holds():
                return stretch.replay()
        if known is None or len(known) == _MAX_RECORDINGS:
            self._recordings.setdefault(cursor, [])
            return self._take_stretch(cursor, self._advance)
        stretch = _Stretch(self._device)
        with gates.noting(stretch.readings):
            following = self._take_stretch(cursor, lambda t: stretch.record(t, self._advance))
        stretch.close(following)
        known.append(stretch)
        return following

    def _take_stretch(self, cursor: Cursor | None, advance: Advance) -> Cursor | None:
        while cursor is not None and self._may_replay(cursor.unit):
            cursor = advance(cursor)
        return cursor

    def _may_replay(self, unit: Unit) -> bool:
        if unit not in self._replayable:
            is_within = unit.device is self._device and not unit.ignores_gate  # A head flushes.
            self._replayable[unit] = is_within and unit._may_replay()
        return self._replayable[unit]


class _Stretch:
    """The launches of some consecutive turns, and all that they rest on."""

    def __init__(self, device: KernelDevice) -> None:
        self._device = device
        self.readings: gates.Readings = {}
        self._launches: list[Bound] = []
        # The attributes of each unit that has run, and its share of the launches.
        self._runs: list[tuple[dict[str, Any], int]] = []
        # What can change without an assignment that a unit would notice.
        self._fingerprints: dict[tuple[Unit, str], Any] = {}

    def record(self, cursor: Cursor, advance: Advance) -> Cursor | None:
        unit, runs, launches = cursor.unit, cursor.unit.run_count, len(self._launches)
        with recording.noting(self._launches):
            following = advance(cursor)
        if unit.run_count > runs:
            self._runs.append((vars(unit), len(self._launches) - launches))
        for name in (*unit.data_links, *unit.demanded, *getattr(unit, "_compiled_names", tuple)()):
            self._rest_on(unit, name)
        unit._recorded_names |= set(dir(unit))
        if not unit._may_replay():  # It has changed before anything watched it.
            recording.outdate()
        for successor in unit.links_to:
            for name in GATES:
                self._rest_on(successor, name)
        return following

    def close(self, following: Cursor | None) -> None:
        self._following = following
        self._launch_all = self._device.series([launch.bare() for launch in self._launches])

    def holds(self) -> bool:
        return gates.read_the_same(self.readings) and all(
            fingerprint(getattr(*place)) == known for place, known in self._fingerprints.items()
        )

    def replay(self) -> Cursor | None:
        started = time.perf_counter()
        if self._device.lent:
            self._device.reclaim()
        self._launch_all()
        each = (time.perf_counter() - started) / (len(self._launches) or 1)
        for attributes, launches in self._runs:
            attributes["run_count"] += 1
            attributes["total_run_time"] += each * launches
        return self._following

    def _rest_on(self, unit: Unit, name: str) -> None:
        unit._recorded_names.add(name)
        if link := unit.data_links.get(name):
            self._rest_on(link.source, link.attribute)
        elif isinstance(getattr(type(unit), name, None), property) or isinstance(
            getattr(unit, name), list | np.ndarray
        ):
            self._fingerprints[unit, name] = fingerprint(getattr(unit, name))


def fingerprint(value: Any) -> Any:
    """Something that is equal for as long as a unit that was built for `value` stays right."""
    if isinstance(value, Array):
        return value, value.shape, value.dtype
    if isinstance(value, list):
        return [fingerprint(item) for item in value]
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
