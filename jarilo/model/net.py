"""The forward graph of a model: its inputs, its order, and its table."""

import math
from collections.abc import Collection, Mapping, Sequence

from jarilo import validation
from jarilo.data.dataset import INPUT
from jarilo.devices import Array, Shape
from jarilo.errors import GraphError, JariloValueError
from jarilo.graph import Workflow
from jarilo.text import aligned
from jarilo.units import Layer

Shapes = int | Shape | Mapping[str, int | Shape]


class Input(Layer, saved_as="Input"):
    """Where samples enter. The loader, or `predict`, writes its `output`.

    One of `integers`, such as tokens, is never scaled and has no gradient.
    """

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        shape: int | Shape,
        integers: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, name=name)
        self.shape = validation.integers("input_shape", shape)
        self.integers = validation.switch("integers", integers)
        self.allocate(1, "float32")
        self.undemand("input")

    def allocate(self, rows: int, dtype: str) -> None:
        self.output.allocate((rows, *self.shape), "int32" if self.integers else dtype)

    def link_inputs(self, sources: tuple[Layer, ...]) -> None:
        raise GraphError("it takes no input")

    def prepare(self) -> None:
        pass

    def numpy_run(self) -> None:
        pass

    kernel_run = numpy_run


def make_inputs(
    workflow: Workflow, shapes: Shapes, dtypes: str | Mapping[str, str] | None
) -> dict[str, Input]:
    named = shapes if isinstance(shapes, Mapping) else {INPUT: shapes}
    types = dtypes if isinstance(dtypes, Mapping) else dict.fromkeys(named, dtypes or "float32")
    for name, dtype in types.items():
        validation.choice("a key of input_dtype", name, named)
        validation.choice("input_dtype", dtype, ("float32", "float64", "int32", "int64"))
    return {
        checked_name("an input", name): Input(
            workflow,
            shape=shape,
            integers=types.get(name, "").startswith("int"),
            name=None if name == INPUT else name,
        )
        for name, shape in named.items()
    }


def checked_name(what: str, name: object) -> str:
    """It becomes part of the keys of scores and of saved files."""
    if not isinstance(name, str) or not name or "/" in name:
        raise JariloValueError(f"the name of {what} must be text without a slash, not {name!r}")
    return name


def in_order(inputs: Collection[Input], layers: Sequence[Layer]) -> list[Layer]:
    """The `inputs`, and those of `layers` that they lead to, each after its sources."""
    ordered: list[Layer] = [*inputs]
    waiting = [layer for layer in layers if layer.sources]
    placed = set(ordered)
    while ready := next((x for x in waiting if placed.issuperset(x.sources)), None):
        ordered.append(ready)
        placed.add(ready)
        waiting.remove(ready)
    return ordered


def ends(layers: Sequence[Layer]) -> list[Layer]:
    """Those that no other follows."""
    followed = {source for layer in layers for source in layer.sources}
    return [layer for layer in layers if layer not in followed]


def check_linked(inputs: Collection[Input], layers: Sequence[Layer]) -> None:
    """Each of a workflow's `layers` is an input, has been called, or is wired by hand."""
    for layer in layers:
        if gone := [source for source in layer.sources if source not in layers]:
            raise GraphError(f"{layer.label} follows {gone[0].label}, which has been removed")
        if not layer.links_from and layer not in inputs:
            raise GraphError(
                f"{layer.label} has no input: call it with an earlier layer, "
                "or drop it with the workflow's remove method"
            )


def depth(layers: Sequence[Layer]) -> int:
    """The fewest layers with weights on a path from an input to the last layer."""
    depths: dict[Layer, int] = {}
    for layer in layers:
        before = min((depths[source] for source in layer.sources), default=0)
        depths[layer] = before + ("weights" in layer.parameter_names())
    return depths[layers[-1]] if layers else 1


def sizes(layers: Sequence[Layer]) -> dict[Array, int]:
    """The values that each parameter has, or will have. A tied one comes once."""
    return {
        getattr(layer, name): math.prod(shape)
        for layer in layers
        for name, shape in layer.parameter_shapes().items()
    }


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
