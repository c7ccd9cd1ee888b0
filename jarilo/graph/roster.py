"""Roster: look-ups in a list of units, which each unit of a large net makes several times."""

from collections import Counter
from functools import cached_property
from typing import Any


class Roster:
    """It is of the `units` and their names as they are now."""

    def __init__(self, units: list[Any]) -> None:
        self.units = units.copy()
        self._kinds: dict[type, list[Any]] = {}

    @cached_property
    def places(self) -> dict[Any, int]:
        """Of each unit among those of its name, from 1."""
        counts, places = Counter[str](), {}
        for unit in self.units:
            counts[unit.name] += 1
            places[unit] = counts[unit.name]
        return places

    def of_kind(self, kind: type) -> list[Any]:
        if kind not in self._kinds:
            self._kinds[kind] = [unit for unit in self.units if isinstance(unit, kind)]
        return self._kinds[kind]
