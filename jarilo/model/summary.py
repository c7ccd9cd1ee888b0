"""A net's layers as a table."""

from collections.abc import Sequence

from jarilo.devices import Array
from jarilo.model.footprint import sizes
from jarilo.text import aligned
from jarilo.units import Layer


def summarize(layers: Sequence[Layer]) -> str:
    rows, counted = [("Layer", "Input from", "Output shape", "Parameters")], dict[Array, int]()
    for layer in layers:
        own = sizes([layer])
        count = sum(size for array, size in own.items() if array not in counted)
        tied = "tied, " if counted.keys() & own else ""
        counted |= own
        activation = "" if layer.activation == "linear" else f" ({layer.activation})"
        sources = ", ".join(source.label for source in layer.sources)
        shape = " x ".join(map(str, layer.output.shape[1:]))
        rows.append((layer.label + activation, sources, shape, f"{tied}{count:,}" if own else ""))
    rows.append(("Total", "", "", f"{sum(counted.values()):,}"))
    head, *body, total = aligned(rows, text_columns=2).splitlines()
    return "\n".join([head, "-" * len(head), *body, "-" * len(head), total])
