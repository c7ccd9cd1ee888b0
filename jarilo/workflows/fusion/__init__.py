"""The pass that saves a net passes over memory, and memory itself, before its units bind kernels.

A rule is a function of a Fusion. It tells a unit to do its neighbours' work, and those go idle. All
stay in the graph, with their state. Then Arrays share memory by their lifetimes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jarilo.workflows.fusion import endings, memory
from jarilo.workflows.fusion.wiring import Fusion

__all__ = ["Fusion", "applied", "undo"]

RULES: tuple[Callable[[Fusion], None], ...] = (
    endings.end_layers,
    endings.end_gradient_units,
)


@contextmanager
def applied(fusion: Fusion) -> Iterator[None]:
    """The units are to be initialized within."""
    for array in memory.passing_arrays(fusion).keys() - fusion.held:
        memory.make_blank(array)
    for rule in RULES:
        rule(fusion)
    with memory.sharing(fusion):
        yield


def undo(fusion: Fusion) -> None:
    """Give the units their own work back, and their Arrays memory of their own, without values."""
    for array in memory.passing_arrays(fusion):
        if array and array.storage.refusal is not None:
            memory.make_blank(array)
    fusion.undo()
