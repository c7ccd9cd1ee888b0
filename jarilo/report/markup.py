"""The page is built as a tree and never pasted together, so that any text stays text."""

import base64
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

Child = Element | str | None


class Bar(NamedTuple):
    name: str
    colour: str
    value: float
    text: str


def tag(name: str, /, *children: Child, **attributes: str) -> Element:
    """In an attribute's name, "_" stands for "-", and a last one is dropped, as in class_."""
    element = Element(name)
    for key, value in attributes.items():
        element.set(key.rstrip("_").replace("_", "-"), printable(value))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child is not None and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child is not None:
            element.text = (element.text or "") + printable(child)
    return element


def card(title: str, *children: Child, size: str = "") -> Element:
    return tag("figure", tag("h3", title), *children, class_=size)


def note(text: str) -> Element:
    return tag("p", text, class_="note")


def table(head: Sequence[Child], rows: Iterable[Sequence[Child]]) -> Element:
    """It scrolls if it is too wide."""
    lines = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    titles = tag("tr", *(tag("th", cell) for cell in head))
    return tag("div", tag("table", titles, *lines), class_="scroll")


def bars(drawn: Sequence[Bar]) -> Element:
    longest, chart = max((bar.value for bar in drawn), default=0) or 1, tag("div", class_="bars")
    for bar in drawn:
        fill = tag("i", style=f"background:{bar.colour};width:{bar.value / longest:.1%}")
        chart.extend([tag("span", bar.name), tag("span", fill), tag("span", bar.text)])
    return chart


def picture(png: str, description: str) -> Element:
    base64.b64decode(png, validate=True)  # Nothing but a picture's bytes gets into the address.
    return tag("img", src=f"data:image/png;base64,{png}", alt=description)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def printable(text: str) -> str:
    """A file's name may hold control characters, and bytes that are not UTF-8."""
    return re.sub("[\0-\b\v-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
