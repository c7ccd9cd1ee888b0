"""The forward graph of a StandardWorkflow: its order, its table, and its form in a snapshot."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import GraphError, JariloValueError
from jarilo.graph import Workflow
from jarilo.units import Layer

# Of a saved net. Wiring takes time that grows with their square.
MAX_LAYERS = 4096


class UnknownLayerError(JariloValueError):
    """A saved model has layers of the classes `names`, which nothing has defined."""

    def __init__(self, file: Path, names: Sequence[str]) -> None:
        super().__init__(
            f"cannot load {file}: it has a layer {names[0]}: import the module that defines it"
        )
        self.names = names


class Input(Layer):
    """Where the samples enter. The loader, or `predict`, writes its `output`."""

    def __init__(self, workflow: Workflow, *, shape: int | Shape, name: str | None = None) -> None:
        super().__init__(workflow, name=name)
        self.shape = validation.integers("input_shape", shape)
        self.output.allocate((1, *self.shape), "float32")
        self.undemand("input")

    def link_inputs(self, sources: tuple[Layer, ...]) -> None:
        raise GraphError("it takes no input")

    def prepare(self) -> None:
        pass

    def numpy_run(self) -> None:
        pass

    kernel_run = numpy_run


def in_order(layers: Sequence[Layer]) -> list[Layer]:
    """Those of `layers` that the input leads to, each after its sources."""
    ordered: list[Layer] = [layer for layer in layers if isinstance(layer, Input)]
    waiting = [layer for layer in layers if layer.sources]
    placed = set(ordered)
    while ready := next((x for x in waiting if placed.issuperset(x.sources)), None):
        ordered.append(ready)
        placed.add(ready)
        waiting.remove(ready)
    return ordered


def depth(layers: Sequence[Layer]) -> int:
    """The fewest layers with weights on a path from the input to the output."""
    depths: dict[Layer, int] = {}
    for layer in layers:
        before = min((depths[source] for source in layer.sources), default=0)
        depths[layer] = before + ("weights" in layer.parameter_names())
    return depths[layers[-1]]


def whole(layers: Sequence[Layer]) -> list[Layer]:
    """`layers` in order. All of them must lie between the input and one output."""
    for layer in layers:
        if not layer.sources and not isinstance(layer, Input):
            raise GraphError(
                f"{layer.label} has no input: call it with an earlier layer, "
                "or drop it with the workflow's remove method"
            )
        if gone := [source for source in layer.sources if source not in layers]:
            raise GraphError(f"{layer.label} follows {gone[0].label}, which has been removed")
    if len(layers) == 1:
        raise GraphError("the net has no layers: call one with the workflow's input")
    used = {source for layer in layers for source in layer.sources}
    if len(ends := [layer.label for layer in layers if layer not in used]) > 1:
        raise GraphError(f"a net has one output, but nothing follows {' and '.join(ends)}")
    return in_order(layers)


def summarize(layers: Sequence[Layer]) -> str:
    rows, total = [("Layer", "Input from", "Output shape", "Parameters")], 0
    counted: set[Array] = set()
    for layer in layers:
        shapes = {getattr(layer, name): shape for name, shape in layer.parameter_shapes().items()}
        count = sum(math.prod(shape) for array, shape in shapes.items() if array not in counted)
        tied = "tied, " if counted & set(shapes) else ""
        counted |= set(shapes)
        total += count
        activation = "" if layer.activation == "linear" else f" ({layer.activation})"
        sources = ", ".join(source.label for source in layer.sources)
        shape = " x ".join(map(str, layer.output.shape[1:]))
        rows.append(
            (layer.label + activation, sources, shape, f"{tied}{count:,}" if shapes else "")
        )
    rows.append(("Total", "", "", f"{total:,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>", widths, strict=True)
        )
        for row in rows
    ]
    rule = "-" * len(lines[0])
    return "\n".join(line.rstrip() for line in (lines[0], rule, *lines[1:-1], rule, lines[-1]))


def describe(layers: Sequence[Layer]) -> list[dict[str, Any]]:
    """The graph as JSON values, from which `rebuild` makes it again."""
    _check_count(len(layers))
    owners: dict[Array, tuple[int, str]] = {}
    records = []
    for index, layer in enumerate(layers):
        tied = {}
        for name in layer.parameter_names():
            if (owner := owners.setdefault(getattr(layer, name), (index, name))) != (index, name):
                tied[name] = owner
        record = {
            "type": layer.saved_name(),
            "settings": layer.settings(),
            "sources": [layers.index(source) for source in layer.sources],
            "tied": tied,
        }
        try:
            records.append(json.loads(json.dumps(record)))
        except TypeError as error:
            raise JariloValueError(
                f"{layer.label}: its settings cannot be saved: {error}"
            ) from None
    return records


def check_same(layers: Sequence[Layer], saved: Sequence[dict[str, Any]]) -> None:
    """Name the first difference between `layers` and a saved description."""
    for layer, *records in zip(layers, describe(layers), saved, strict=False):
        ours, theirs = ({**record["settings"], **record, "settings": None} for record in records)
        if ours["type"] == theirs["type"] and ours.keys() - theirs.keys():
            # A setting that is newer than the snapshot counts as its default.
            former = type(layer)(None, **records[1]["settings"])
            theirs = json.loads(json.dumps(former.settings())) | theirs
        for name in ("type", *ours):
            if ours[name] != theirs.get(name):
                raise JariloValueError(
                    f"{layer.label} has {name} {ours[name]}, but the saved one {theirs.get(name)}"
                )
    if len(layers) != len(saved):
        raise JariloValueError(
            f"the net has {len(layers) - 1} layers, but the saved one {len(saved) - 1}"
        )


def unknown_layers(records: Sequence[dict[str, Any]]) -> list[str]:
    """The user's classes that a saved description needs, and that are not defined."""
    kinds = dict.fromkeys(record["type"] for record in records)
    unknown = [kind for kind in kinds if kind.startswith("user.") and kind not in Layer.classes]
    return [kind.removeprefix("user.") for kind in unknown]


def rebuild(workflow: Workflow, start: Input, records: Sequence[dict[str, Any]]) -> list[Layer]:
    _check_count(len(records))
    layers: list[Layer] = [start]
    for record in records[1:]:
        if record["type"] not in Layer.classes:
            raise JariloValueError(f"the model has a layer {record['type']}: upgrade Jarilo")
        layer = Layer.classes[record["type"]](workflow, **record["settings"])
        for name, (index, theirs) in record["tied"].items():
            layer.link_attrs(_earlier(layers, index), (name, theirs))
        layers.append(layer(*(_earlier(layers, index) for index in record["sources"])))
    return layers


def check_backed(layers: Sequence[Layer], saved: Mapping[str, Any]) -> None:
    """Parameters get memory only if the file has values for them, whatever its JSON claims."""
    sizes = {
        getattr(layer, name): math.prod(shape)
        for layer in layers
        for name, shape in layer.parameter_shapes().items()
    }
    held = sum(value.size for value in saved.values() if isinstance(value, np.ndarray))
    if (needed := sum(sizes.values())) > 2 * held:  # A smaller lack is left to name its tensor.
        raise JariloValueError(
            f"its layers have {needed:,} parameters, but it holds {held:,} values"
        )


def _earlier(layers: Sequence[Layer], index: int) -> Layer:
    return layers[validation.integer("a saved layer's index", index, least=0, most=len(layers) - 1)]


def _check_count(count: int) -> None:
    if count - 1 > MAX_LAYERS:
        raise JariloValueError(f"a saved net has at most {MAX_LAYERS:,} layers, not {count - 1:,}")
