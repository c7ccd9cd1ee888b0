"""Fused units that are run by hand must keep their order, or they would read others' values."""

from collections.abc import Sequence
from itertools import pairwise

from jarilo.errors import GraphError
from jarilo.graph import Unit, Workflow


class OrderGuard:
    """Outside of the workflow's own run, `units` may only run in order, from the first on."""

    def __init__(self, workflow: Workflow, units: Sequence[Unit]) -> None:
        self._workflow = workflow
        self._before = {unit: earlier for earlier, unit in pairwise(units)}
        self._latest: Unit | None = None

    def check(self, unit: Unit) -> None:
        if self._workflow._running is not None:
            self._latest = None
            return
        if (earlier := self._before.get(unit)) is not None and earlier is not self._latest:
            raise GraphError(
                f"{unit.label} is fused, and can run only right after {earlier.label}: to run "
                "layers one by one, pass fuse=False to fit or predict"
            )
        self._latest = unit
