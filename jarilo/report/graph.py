"""A workflow as a column of units in the order in which they run, with arcs for longer links."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from jarilo.report.markup import shortened, svg, tag
from jarilo.workflows.overview.contents import Json

_WIDTH, _LEFT, _RIGHT = 360, 56, 324
_BOX, _PITCH = 20, 30  # a unit's height, and the distance from one to the next
_LANE, _MOST_LANES = 9, 5


def graph(units: Sequence[Json]) -> Element:
    """Links that skip ahead pass on the left, and those that close a loop on the right."""
    links = [(source, place) for place, unit in enumerate(units) for source in unit["sources"]]
    ahead = [(a, b) for a, b in links if b > a + 1]
    back = [(a, b) for a, b in links if b <= a]
    paths = [_step(a) for a, b in links if b == a + 1]
    paths += [_arc(link, _LEFT, -_LANE * lane) for link, lane in _lanes(ahead).items()]
    paths += [_arc(link, _RIGHT, _LANE * min(lane, 3)) for link, lane in _lanes(back).items()]
    return svg(
        *(_WIDTH, _PITCH * len(units), "The workflow's units and control links"),
        *(tag("path", d=path, class_="link") for path in paths),
        *(_box(unit, place) for place, unit in enumerate(units)),
    )


def _middle(place: int) -> int:
    return _PITCH * place + _PITCH // 2


def _box(unit: Json, place: int) -> Element:
    y, shape = _middle(place), "\N{MULTIPLICATION SIGN}".join(map(str, unit["shape"]))
    return tag(
        "g",
        tag("title", unit["name"]),
        tag("rect", x=_LEFT, y=y - _BOX / 2, width=_RIGHT - _LEFT, height=_BOX, rx=4),
        tag("text", shortened(unit["name"], 36 - len(shape)), x=_LEFT + 8, y=y + 4, class_="ink"),
        tag("text", shape, x=_RIGHT - 8, y=y + 4, text_anchor="end"),
        class_="unit",
        data_group=unit["group"],
    )


def _step(source: int) -> str:
    top = _middle(source) + _BOX // 2
    return f"M{(_LEFT + _RIGHT) // 2} {top} v{_PITCH - _BOX} m-3 -4 l3 4 l3 -4"


def _arc(link: tuple[int, int], side: int, reach: int) -> str:
    """It leaves a little below a unit's middle, and arrives a little above."""
    start, end, barb = _middle(link[0]) + 4, _middle(link[1]) - 4, 4 if reach > 0 else -4
    return f"M{side} {start} h{reach + barb} V{end} H{side} m{barb} -3 L{side} {end} l{barb} 3"


def _lanes(links: Sequence[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Shorter links lie further in. Links that overlap share a lane only if there is no room."""
    lanes: dict[tuple[int, int], int] = {}
    for link in sorted(links, key=lambda link: abs(link[1] - link[0])):
        taken = {
            x for other, x in lanes.items() if min(other) < max(link) and min(link) < max(other)
        }
        lanes[link] = next((x for x in range(1, _MOST_LANES) if x not in taken), _MOST_LANES)
    return lanes
