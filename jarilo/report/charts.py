"""Lines, dots and bars. Their colours come from the style sheet, so they suit light and dark."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from jarilo.report.markup import svg, tag

Point = tuple[float, float]
Spelling = Callable[[float], str]

_WIDTH, _HEIGHT = 360, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 338, 10, 196
_MOST_MARKED = 25
_LARGEST = 1e100  # Beyond it and below its inverse, ticks might overflow or vanish.
_NARROWEST = 0.005  # of an axis, as a share of its values: four digits then tell ticks apart


class Line(NamedTuple):
    name: str
    style: str  # classes of the style sheet
    points: Sequence[Point]


class Bar(NamedTuple):
    name: str
    style: str
    value: float
    text: str


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e6 else f"{value:.4g}"


def closely(value: float, error: float) -> str:
    """With enough digits for an error of that size to show."""
    if not 0 < 100 * error < abs(value) < _LARGEST:
        return number(value)
    places = 1 - math.floor(math.log10(error))
    return f"{value:,.{max(places, 0)}f}" if places < 10 else repr(value)


def percent(value: float) -> str:
    return f"{100 * value:.4g}%"


def size(value: float) -> str:
    power = min(int(math.log10(max(value, 1))) // 3, 4)
    return f"{value / 1000**power:.4g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


class _Axis:
    """It covers `values` with round ticks. Given `may_bend`, a wide range is logarithmic."""

    def __init__(self, values: Sequence[float], ends: Point, *, may_bend: bool = False) -> None:
        low, high = min(values, default=0.0), max(values, default=1.0)
        self._ends, self._is_log = ends, may_bend and low > 1 / _LARGEST and high > 30 * low
        if self._is_log:
            low, high = math.log10(low), math.log10(high)
        if max(-low, high) < 1 / _LARGEST:
            low, high = 0, 1
        low = min(low, high - _NARROWEST * abs(high))  # Downwards, so no accuracy is over 100%.
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(x * power for x in (1, 2, 5, 10, 20) if 5 * x * power >= high - low)
        step = max(step, 1) if self._is_log else step
        ticks = [x * step for x in range(math.floor(low / step), math.ceil(high / step) + 1)]
        self._low, self._high = ticks[0], ticks[-1]
        self.ticks = [10.0**x for x in ticks] if self._is_log else ticks

    def __call__(self, value: float) -> float:
        share = (math.log10(value) if self._is_log else value) - self._low
        return self._ends[0] + share / (self._high - self._low) * (self._ends[1] - self._ends[0])


def lines(title: str, drawn: Sequence[Line], spell: Spelling = number) -> Element:
    """Against the step."""
    drawn = [line._replace(points=_finite(line.points)) for line in drawn]
    xs, ys = ([point[i] for line in drawn for point in line.points] for i in (0, 1))
    x = _Axis([0, 5, *xs], (_LEFT, _RIGHT))  # With 5 steps or more, ticks are whole numbers.
    y = _Axis(ys, (_BOTTOM, _TOP), may_bend=spell is number)
    chart = svg(_WIDTH, _HEIGHT, title, *_frame(x, y, "step", spell))
    for name, style, points in drawn:
        path = " ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in points)
        group = tag("g", tag("polyline", tag("title", name), points=path), class_=style)
        for a, b in points if len(points) <= _MOST_MARKED else ():
            hint = tag("title", f"{name}: {spell(b)} at step {a:,}")
            group.append(tag("circle", hint, cx=x(a), cy=y(b), r=2.5))
        chart.append(group)
    return chart


def scatter(title: str, dots: Line, across: str, upward: str) -> Element:
    """With the diagonal, on which both values are the same."""
    points = _finite(dots.points)
    if offset := _offset([value for point in points for value in point]):
        points = [(a - offset, b - offset) for a, b in points]
        across, upward = (f"{name} {-offset:+,.15g}" for name in (across, upward))
    values = [value for point in points for value in point]
    x, y = _Axis(values, (_LEFT, _RIGHT)), _Axis(values, (_BOTTOM, _TOP))
    marks = (tag("circle", cx=x(a), cy=y(b), r=2) for a, b in points)
    return svg(
        *(_WIDTH, _HEIGHT, title),
        *_frame(x, y, across, number),
        tag("text", upward, x=_LEFT + 4, y=_TOP + 13),
        tag("line", x1=_LEFT, y1=_BOTTOM, x2=_RIGHT, y2=_TOP, class_="link"),
        tag("g", *marks, class_=dots.style, opacity=0.55),
    )


def bars(drawn: Sequence[Bar]) -> Element:
    longest, chart = max((bar.value for bar in drawn), default=0) or 1, tag("div", class_="bars")
    for bar in drawn:
        fill = tag("i", class_=bar.style, style=f"width:{100 * bar.value / longest:.1f}%")
        chart.extend([tag("span", bar.name), tag("span", fill), tag("span", bar.text)])
    return chart


def _offset(values: Sequence[float]) -> float:
    """A round number to take off values that lie too close together for an axis, or else 0."""
    low, high = min(values, default=0.0), max(values, default=0.0)
    if not 0 < high - low < _NARROWEST * abs(high):
        return 0.0
    return round(low, -math.ceil(math.log10(high - low)))


def _frame(x: _Axis, y: _Axis, across: str, spell: Spelling) -> list[Element]:
    parts = [tag("text", across, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 4, text_anchor="middle")]
    for tick in x.ticks:
        parts.append(tag("text", number(tick), x=x(tick), y=_BOTTOM + 15, text_anchor="middle"))
    for tick in y.ticks:
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick), class_="rule"))
        parts.append(tag("text", spell(tick), x=_LEFT - 6, y=y(tick) + 4, text_anchor="end"))
    return parts


def _finite(points: Sequence[Point]) -> list[Point]:
    return [(a, b) for a, b in points if abs(a) < _LARGEST and abs(b) < _LARGEST]
