"""The page is built as a tree and never pasted together, so that any text stays text."""

import base64
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: str | float) -> Element:
    """In an attribute's name, "_" stands for "-", and a last one is dropped, as in class_."""
    element = Element(name)
    for key, value in attributes.items():
        text = value if isinstance(value, str) else f"{round(value, 2):g}"
        element.set(key.rstrip("_").replace("_", "-"), _printable(text))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child is not None and len(element):
            element[-1].tail = (element[-1].tail or "") + _printable(child)
        elif child is not None:
            element.text = (element.text or "") + _printable(child)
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


def picture(png: str, description: str) -> Element:
    base64.b64decode(png, validate=True)  # Nothing but a picture's bytes gets into the address.
    return tag("img", src=f"data:image/png;base64,{png}", alt=description)


def svg(width: float, height: float, description: str, *children: Child) -> Element:
    return tag("svg", *children, viewBox=f"0 0 {width} {height}", aria_label=description)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _printable(text: str) -> str:
    """A file's name may hold control characters, and bytes that are not UTF-8."""
    if text.isprintable():
        return text
    return "".join("\ufffd" if _is_barred(c) else c for c in text)


def _is_barred(character: str) -> bool:
    return (character < " " and character not in "\t\n") or "\ud800" <= character <= "\udfff"
