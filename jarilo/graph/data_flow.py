"""The check that control links agree with the way in which results flow between units."""

from collections.abc import Iterator, Mapping

from jarilo.devices import Array
from jarilo.errors import GraphError
from jarilo.graph.run_order import RunOrder
from jarilo.graph.unit import Unit, arrays_in


def check_order(order: RunOrder) -> None:
    """A unit that demands another's result must come after it, unless the two feed each other."""
    makers: dict[Array, dict[Unit, str]] = {}
    for unit in order.units:
        for name in unit.result_attrs or ():
            for array in arrays_in(getattr(unit, name, None)):
                makers.setdefault(array, {})[unit] = name
    for reader in (unit for unit in order.units if unit.result_attrs is not None):
        for mine, maker, theirs in _reads(reader, makers):
            if not order.leads(maker, reader) and reader not in _feeders(maker, makers):
                raise GraphError(
                    f"{reader.label} takes its {mine} from {maker.label}.{theirs}, but may run "
                    f"before {maker.label}: put it after that unit with link_from"
                )


def _reads(unit: Unit, makers: Mapping[Array, dict[Unit, str]]) -> Iterator[tuple[str, Unit, str]]:
    for mine in unit.demanded:
        for array in arrays_in(getattr(unit, mine)):
            for maker, theirs in makers.get(array, {}).items():
                if maker is not unit:
                    yield mine, maker, theirs


def _feeders(origin: Unit, makers: Mapping[Array, dict[Unit, str]]) -> list[Unit]:
    """All units whose work may reach `origin`. Of one that declares nothing, any link counts."""
    found = [origin]
    for unit in found:
        sources = [maker for _, maker, _ in _reads(unit, makers)]
        linked = (link.source for link in unit.data_links.values())
        sources += [other for other in linked if None in (unit.result_attrs, other.result_attrs)]
        found += [source for source in dict.fromkeys(sources) if source not in found]
    return found
