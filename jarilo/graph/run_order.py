"""The order in which a workflow's units run, and the faults in its wiring."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from jarilo.errors import GraphError
from jarilo.graph.unit import Unit


class Cursor(NamedTuple):
    """The unit whose turn has come, and all the other signals that are under way."""

    unit: Unit
    ready: tuple[Unit, ...] = ()
    next_round: tuple[Unit, ...] = ()
    arrived: frozenset[tuple[Unit, Unit]] = frozenset()  # each as (sender, receiver)
    blocked: tuple[Unit, ...] = ()
    has_ended: bool = False


class RunOrder:
    """Passes signals along control links: breadth first, and among siblings by name.

    A loop starts over only when all other units have had their turns, and never past the end.
    """

    def __init__(self, units: Sequence[Unit], start: Unit, end: Unit) -> None:
        self._start, self._end = start, end
        self._successors = {
            unit: sorted(unit.links_to, key=lambda x: (not x.runs_first, x.name)) for unit in units
        }
        # The units in the order of their first turns if no gate blocks. All must get one.
        self.units = self._order()
        self._ways_back = {
            (unit, head)
            for place, head in enumerate(self.units)
            if head.ignores_gate or head is start
            for unit in self._reach(head, avoid=self.units[:place])
            if unit in head.links_from
        }
        self._following: dict[tuple[Cursor, tuple[bool | None, ...]], Cursor | None] = {}

    def following(self, cursor: Cursor) -> Cursor | None:
        """The next turn, if any. It reads the gates, so ask after the unit has run."""
        key = cursor, tuple(map(_opening, self._successors[cursor.unit]))
        try:
            return self._following[key]
        except KeyError:
            return self._following.setdefault(key, self._pass_signals(*key))

    def _pass_signals(self, cursor: Cursor, openings: tuple[bool | None, ...]) -> Cursor | None:
        unit, ready, next_round = cursor.unit, list(cursor.ready), list(cursor.next_round)
        arrived, blocked = set(cursor.arrived), dict.fromkeys(cursor.blocked)
        has_ended = cursor.has_ended or unit is self._end
        for successor, opening in zip(self._successors[unit], openings, strict=True):
            if opening is None:
                blocked[successor] = None
                continue
            blocked.pop(successor, None)
            arrived.add((unit, successor))
            awaited = {(source, successor) for source in successor.links_from}
            if opening or awaited <= arrived:
                arrived -= awaited
                queue = next_round if (unit, successor) in self._ways_back else ready
                if successor not in queue:
                    queue.append(successor)
        if not ready and not has_ended:
            ready, next_round = next_round, ready
        if ready:
            queues = tuple(ready[1:]), tuple(next_round)
            return Cursor(ready[0], *queues, frozenset(arrived), tuple(blocked), has_ended)
        if has_ended:
            return None
        heard = {x: {sender for sender, to in arrived if to is x} for x in self._successors}
        causes = [f"gate_block stopped {unit.label}" for unit in blocked]
        causes += [_waiting(unit, senders) for unit, senders in heard.items() if senders]
        workflow = self._end.workflow.label if self._end.workflow else "the run"
        raise GraphError(f"{workflow} stalled before end_point: {'; '.join(causes)}")

    def leads(self, origin: Unit, unit: Unit) -> bool:
        """Whether control links put `unit` after `origin` within one round of a loop."""
        return bool(self._later[origin] & self._bits[unit])

    @cached_property
    def _bits(self) -> dict[Unit, int]:
        return {unit: 1 << place for place, unit in enumerate(self.units)}

    @cached_property
    def _later(self) -> dict[Unit, int]:
        """As sums of `_bits`. Most links point forward, so a second pass seldom finds more."""
        later, former = dict.fromkeys(self.units, 0), None
        while later != former:
            former = later.copy()
            for unit in reversed(self.units):
                for successor in self._successors[unit]:
                    if (unit, successor) not in self._ways_back:
                        later[unit] |= self._bits[successor] | later[successor]
        return later

    def foresee(self, origin: Unit) -> tuple[bool, bool]:
        """With the gates as they are once `origin` has run: is the end reached, and is a loop?"""
        to_come = {unit for unit in self.units if self.leads(origin, unit)} | {self._end}
        reached = {unit for unit in self.units if unit not in to_come}
        for unit in (unit for unit in self.units if unit in to_come):
            arrived = reached.intersection(unit.links_from)
            if arrived and _is_ready(unit, arrived) and not unit.gate_block:
                reached.add(unit)
        loops = any(unit in reached and not head.gate_block for unit, head in self._ways_back)
        return self._end in reached, loops

    def _order(self) -> list[Unit]:
        order, arrived = [self._start], {unit: set[Unit]() for unit in self._successors}
        seen = {self._start}
        for unit in order:
            for successor in self._successors[unit]:
                arrived[successor].add(unit)
                if successor not in seen and _is_ready(successor, arrived[successor]):
                    order.append(successor)
                    seen.add(successor)
        if stuck := [unit for unit in self._successors if unit not in seen]:
            raise GraphError(self._why_stuck(stuck))
        return order

    def _reach(self, origin: Unit, avoid: Sequence[Unit] = ()) -> list[Unit]:
        reached, seen = [origin], {origin, *avoid}
        for unit in reached:
            reached += [successor for successor in self._successors[unit] if successor not in seen]
            seen.update(self._successors[unit])
        return reached

    def _why_stuck(self, stuck: list[Unit]) -> str:
        # The end point is named last: it is usually stuck because of some other unit.
        for unit in sorted(stuck, key=lambda unit: unit is self._end):
            if not unit.links_from:
                outcome = "the workflow cannot end" if unit is self._end else "it would never run"
                return f"{unit.label} is linked from no unit, so {outcome}: call its link_from"
        # Each stuck unit waits for another, so following them leads into a circle.
        path = [stuck[0]]
        while (awaited := next(u for u in path[-1].links_from if u in stuck)) not in path:
            path.append(awaited)
        circle = [*path[path.index(awaited) :], awaited]
        has_way_in = awaited in self._reach(self._start)
        advice = "enter a loop through a Repeater" if has_way_in else "no link leads into this loop"
        waits = " waits for ".join(unit.label for unit in circle)
        return f"{waits}, so the workflow cannot end: {advice}"


def _opening(unit: Unit) -> bool | None:
    """None if the unit drops a signal, and otherwise whether any one signal starts it."""
    return None if unit.gate_block else len(unit.links_from) == 1 or bool(unit.ignores_gate)


def _is_ready(unit: Unit, arrived: set[Unit]) -> bool:
    return len(arrived) == len(unit.links_from) or bool(unit.ignores_gate)


def _waiting(unit: Unit, arrived: set[Unit]) -> str:
    absent = ", ".join(source.label for source in unit.links_from if source not in arrived)
    return f"{unit.label} still waits for {absent}"
