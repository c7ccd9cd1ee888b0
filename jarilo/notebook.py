"""Showing things in a notebook's cell, readably and without filling it."""

import sys
import time
from collections import deque
from typing import Any

_MOST_EPOCHS_SHOWN = 10
_SECONDS_BETWEEN_UPDATES = 0.5


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Text(str):
    """As a cell's result, it shows as lines and not in quotes."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class History(list[dict[str, Any]]):
    """The scores of each epoch. As a cell's result, it shows only the last."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text("[..., " if len(self) > 1 else "[")
        for scores in self[-1:]:
            printer.pretty(scores)
        printer.text("]")


class CellProgress:
    """One output that is rewritten in place, with the latest epochs and the present state."""

    def __init__(self) -> None:
        self._epochs: deque[str] = deque(maxlen=_MOST_EPOCHS_SHOWN)
        self._state, self._shown = "", 0.0
        self._output = sys.modules["IPython"].display.display(Text(), display_id=True)

    def show(self, line: str, *, keep: bool) -> None:
        """A line that is not to be kept lasts until the next."""
        self._epochs.extend([line] * keep)
        self._state = "" if keep else line
        if time.monotonic() - self._shown > _SECONDS_BETWEEN_UPDATES:
            self.flush()

    def flush(self) -> None:
        self._output.update(Text("\n".join([*self._epochs, self._state]).strip()))
        self._shown = time.monotonic()
