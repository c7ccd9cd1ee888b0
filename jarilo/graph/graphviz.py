"""A workflow in Graphviz's DOT language."""

from collections.abc import Iterator

from jarilo.graph.unit import Container, Unit

_COLOURS = {
    "LOADER": "cyan",
    "WORKER": "greenyellow",
    "TRAINER": "coral",
    "EVALUATOR": "plum",
    "PLOTTER": "gold",
    "SERVICE": "lightgrey",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})


def describe(workflow: Container, with_data_links: bool) -> str:
    """Control links are thick, data links are thin and grey, and an inner workflow is a box."""
    ids = {unit: f"unit{index}" for index, unit in enumerate(workflow.walk())}

    def node(unit: Unit, point: str) -> str:
        return ids[getattr(unit, point) if isinstance(unit, Container) else unit]

    lines = ["node [shape=box, style=filled];", *_nodes(workflow, ids)]
    for unit in ids:
        head = node(unit, "start_point")
        lines += [
            f"{node(source, 'end_point')} -> {head} [penwidth=2];" for source in unit.links_from
        ]
        names: dict[Unit, list[str]] = {}
        for mine, link in unit.data_links.items() if with_data_links else ():
            if link.source in ids:
                names.setdefault(link.source, []).append(mine)
        for source, linked in names.items():
            style = (
                f"label={_quote(', '.join(linked))}, color=grey, fontcolor=grey, constraint=false"
            )
            lines.append(f"{node(source, 'end_point')} -> {head} [{style}];")
    return "\n    ".join([f"digraph {_quote(workflow.name)} {{", *lines]) + "\n}\n"


def _nodes(workflow: Container, ids: dict[Unit, str]) -> Iterator[str]:
    for unit in workflow.units:
        if isinstance(unit, Container):
            yield f"subgraph cluster_{ids[unit]} {{"
            yield from (
                f"    {line}" for line in (f"label={_quote(unit.label)};", *_nodes(unit, ids))
            )
            yield "}"
        else:
            colour = _COLOURS.get(unit.view_group, "white")
            yield f"{ids[unit]} [label={_quote(unit.label)}, fillcolor={colour}];"


def _quote(text: str) -> str:
    """Graphviz gives backslashes and ampersands a meaning, and refuses control characters."""
    shown = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    return f'"{shown.translate(_ESCAPES)}"'
