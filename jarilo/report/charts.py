"""Charts by matplotlib, which is imported only to draw one. Their greys suit light and dark."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, fromstring

from jarilo.report.markup import printable, shortened, tag
from jarilo.report.overview import Json

Point = tuple[float, float]

_WIDTH, _HEIGHT = 5.0, 3.2  # inches
_GREY = "#8b8f98"
_GROUPS = {"LOADER": "#1aa7c4", "WORKER": "#1fa37a", "TRAINER": "#e8772e", "EVALUATOR": "#8a6fdf"}
_MOST_MARKED = 25
_LARGEST = 1e100  # Beyond it and below its inverse, ticks might overflow or vanish.


class Line(NamedTuple):
    name: str
    colour: str
    points: Sequence[Point]
    stroke: str = "solid"


def number(value: float, _: object = None) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e6 else f"{value:.4g}"


def percent(value: float, _: object = None) -> str:
    return f"{100 * value:.6g}%"


def closely(value: float, error: float) -> str:
    """With enough digits for an error of that size to show."""
    if not 0 < 100 * error < abs(value) < _LARGEST:
        return number(value)
    places = 1 - math.floor(math.log10(error))
    return f"{value:,.{max(places, 0)}f}" if places < 10 else repr(value)


def figure(width: float = _WIDTH, height: float = _HEIGHT, *, columns: int = 1) -> Any:
    """With a row of axes that share their y."""
    from matplotlib.figure import Figure  # Unlike pyplot, this needs no display and keeps no state.

    made = Figure(figsize=(width, height), layout="constrained")
    made.subplots(1, columns, sharey=True)
    for axes in made.axes:
        axes.grid(color=_GREY, alpha=0.3)
        axes.spines[:].set_visible(False)
        axes.tick_params(which="both", length=0)
    return made


def lines(title: str, drawn: Sequence[Line], spell: Callable[..., str] = number) -> Element:
    """Against the step. A wide range of plain numbers is logarithmic."""
    (axes,), hints = figure().axes, {}
    for index, (name, colour, points, stroke) in enumerate(drawn):
        points, gid = _finite(points), f"line{index}"
        marker = "." if len(points) <= _MOST_MARKED else ""
        axes.plot(*zip(*points, strict=True), color=colour, ls=stroke, marker=marker, gid=gid)
        hints[gid] = [name, *(f"{name}: {spell(b)} at step {a:,}" for a, b in points)]
    low, high = axes.dataLim.intervaly
    if spell is percent:
        axes.yaxis.set_major_formatter(percent)
        axes.set_yticks([tick for tick in axes.get_yticks()[1:-1] if 0 <= tick < 1 + 1e-9])
    elif low > 1 / _LARGEST and high > 30 * low:
        axes.set_yscale("log")
    axes.set(xlabel="step", xlim=(0, None))
    axes.locator_params("x", integer=True, nbins=6)
    return _svg(axes, title, hints)


def scatter(title: str, dots: Line, across: str, upward: str) -> Element:
    """With the diagonal, on which both values are the same."""
    (axes,), points = figure().axes, _finite(dots.points)
    ends = [extreme((x for point in points for x in point), default=0) for extreme in (min, max)]
    axes.plot(ends, ends, color=_GREY, linewidth=1)
    axes.plot(*zip(*points, strict=True), ls="", marker=".", color=dots.colour, alpha=0.55)
    axes.set_xlabel(printable(across), parse_math=False)
    axes.set_ylabel(upward)
    return _svg(axes, title)


def graph(units: Sequence[Json]) -> Element:
    """A column of units. Links that skip ahead pass on the left, and loops close on the right."""
    (axes,) = figure(height=0.4 * len(units)).axes
    axes.set(xlim=(-0.2, 1.15), ylim=(len(units) - 0.5, -0.5))
    axes.set_axis_off()
    for place, unit in enumerate(units):
        shape = "\N{MULTIPLICATION SIGN}".join(map(str, unit["shape"]))
        name = printable(shortened(unit["name"], 36 - len(shape)))
        axes.barh(place, 1, 0.66, color=_GROUPS.get(unit["group"], _GREY), alpha=0.25)
        axes.text(0.03, place, name, va="center", parse_math=False)
        axes.text(0.97, place, shape, va="center", ha="right")
        for source in unit["sources"]:
            side, gap = (0.5, 0.3) if source == place - 1 else (float(source >= place), 0)
            bend = 0 if gap else min(0.6, 2.5 / (abs(place - source) or 1))
            arrow = {"arrowstyle": "->", "color": _GREY, "connectionstyle": f"arc3,rad={bend}"}
            axes.annotate("", (side, place - gap), (side, source + gap), arrowprops=arrow)
    return _svg(axes, "The workflow's units and control links")


def _svg(axes: Any, title: str, hints: Mapping[str, Sequence[str]] = {}) -> Element:
    """Pointing at the line with a `gid`, or at one of its dots, shows those `hints` in turn."""
    from matplotlib import rc_context

    text = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text.
        axes.figure.savefig(text, format="svg", transparent=True)
    chart = fromstring(text.getvalue())
    for element in chart.iter():  # HTML needs no namespaces.
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: x for key, x in element.items()}
    for group in chart.iter("g"):
        marks = [*group.findall("path"), *group.iter("use")]
        for mark, hint in zip(marks, hints.get(group.attrib.pop("id", ""), ()), strict=False):
            mark.append(tag("title", hint))
    parts = (part for part in chart if part.tag != "metadata")
    return tag("svg", *parts, viewBox=chart.attrib["viewBox"], aria_label=title)


def _finite(points: Sequence[Point]) -> list[Point]:
    return [(a, b) for a, b in points if abs(a) < _LARGEST and abs(b) < _LARGEST]
