"""What a gradient unit looks at around itself, to catch errors in wiring by hand."""

from typing import TypeVar

from jarilo.devices import Array
from jarilo.devices.array import first_overlap
from jarilo.graph import Unit

AnyUnit = TypeVar("AnyUnit", bound=Unit)


def neighbours(unit: Unit, kind: type[AnyUnit]) -> list[AnyUnit]:
    """The other units of this kind that `unit` links to, or that share its outermost workflow."""
    found = [link.source for link in unit.data_links.values() if isinstance(link.source, kind)]
    if unit.workflow is not None:
        found += unit.root.units_of(kind)
    return [other for other in dict.fromkeys(found) if other is not unit]


def overlap(first: object, second: object) -> bool:
    """Whether both are Arrays, and writing to one would change the other."""
    if not isinstance(first, Array) or not isinstance(second, Array):
        return False
    if not first or not second:
        return first is second
    return first.storage is second.storage and first_overlap([first, second]) is not None
