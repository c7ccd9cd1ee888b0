"""Tally: what some metrics need to remember of a pass, on one rank or on several."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.cluster import Group
from jarilo.storage import State, nest, unnest

Values = NDArray[Any]


class Tally:
    """Is shown each minibatch, and keeps sums, and the few columns that a metric needs whole.

    It reports those in `names`. A fit gives the `usual` ones unasked, and `evaluate` the `cheap`.
    """

    known: tuple[str, ...] = ()
    usual: tuple[str, ...] = ()
    cheap: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.names: list[str] = []
        self.clear()

    def knows(self, name: str) -> bool:
        return name in self.known

    def add(self, outputs: Values, targets: Values) -> None:
        """Both are as the loss sees them."""
        raise NotImplementedError

    def results(self, group: Group | None = None) -> dict[str, float]:
        """All ranks ask together. A metric that these samples leave undefined is NaN."""
        parts = [self.state()] if group is None else group.share(self.state())
        kept = {}
        for name in parts[0]:
            kind, _, key = name.partition("/")
            each = [part[name] for part in parts]
            kept[key] = np.sum(each, 0) if kind == "sums" else np.concatenate(each)
        return {name: float(self._metric(name, kept)) for name in self.names}

    def clear(self) -> None:
        self.restore({})

    def state(self) -> State:
        columns = {name: np.concatenate(parts) for name, parts in self._columns.items()}
        return nest("sums", self._sums) | nest("columns", columns)

    def restore(self, state: Mapping[str, Any]) -> None:
        self._sums = unnest("sums", state)
        self._columns = {name: [column] for name, column in unnest("columns", state).items()}

    def _metric(self, name: str, kept: Mapping[str, Values]) -> Any:
        raise NotImplementedError

    def _add_up(self, **sums: Values) -> None:
        self._sums |= {name: self._sums.get(name, 0) + x for name, x in sums.items()}

    def _keep(self, **columns: Values) -> None:
        for name, column in columns.items():
            self._columns.setdefault(name, []).append(column)
