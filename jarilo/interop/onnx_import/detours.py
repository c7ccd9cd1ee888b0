"""Letting nodes read past those that only do what Jarilo's layers do, or refuse, themselves."""

from collections.abc import Callable, Mapping

import numpy as np

from jarilo.interop.onnx_import.graph import Graph, Node

Makers = Mapping[str, Node]  # by their results' names


def skip(graph: Graph) -> None:
    makers = {node.outputs[0]: node for node in graph.nodes}
    for node in graph.nodes:
        if node.operator in _SHORTCUTS:
            with node.blamed():
                _SHORTCUTS[node.operator](graph, makers, node)
    graph.prune()


def _made_by(makers: Makers, name: str, operator: str) -> Node | None:
    return makers[name] if name in makers and makers[name].operator == operator else None


def _expanded_gate(graph: Graph, makers: Makers, product: Node) -> None:
    """A product repeats a gate itself."""
    for place, name in enumerate(product.inputs):
        is_whole = graph.shapes[product.inputs[1 - place]] == graph.shapes[name]
        if is_whole and (expansion := _made_by(makers, name, "Expand")):
            product.inputs[place] = expansion.inputs[0]


def _filled_gaps(graph: Graph, makers: Makers, choice: Node) -> None:
    """An exported model of a table fills in NaN, which no array for `predict` may hold."""
    condition, _, x = choice.inputs
    if (test := _made_by(makers, condition, "IsNaN")) and test.inputs == [x] and x in graph.inputs:
        choice.operator, choice.inputs = "Identity", [x]


def _wrapped_ids(graph: Graph, makers: Makers, gather: Node) -> None:
    """Keras counts negative ids from a table's end, and an Embedding refuses them."""
    if gather.inputs[0] in graph.constants and (
        choice := _made_by(makers, gather.inputs[1], "Where")
    ):
        condition, _, ids = choice.inputs
        test = _made_by(makers, condition, "Less")
        if test and test.inputs[0] == ids and not np.any(graph.constants.get(test.inputs[1], 1)):
            gather.inputs[1] = ids


def _padding_that_never_wins(graph: Graph, makers: Makers, pooling: Node) -> None:
    """Keras repeats the edge, and timm adds -inf. Either is as a pooling's own padding."""
    pad, own = _made_by(makers, pooling.inputs[0], "Pad"), pooling.attributes
    if pad is None or len(pad.inputs) < 2 or graph.varying(pad)[1:] or any(pad.inputs[3:]):
        return
    sides = graph.constants[pad.inputs[1]].reshape(2, -1)
    mode, value = pad.attributes.get("mode", "constant"), [*pad.inputs, ""][2]
    if (
        (mode == "edge" or (mode == "constant" and graph.constants.get(value, 0) == -np.inf))
        and not sides[:, :2].any()
        and ((sides[:, 2:] >= 0) & (sides[:, 2:] < own["kernel_shape"])).all()
        and not (any(own.get("pads", ())) or own.get("ceil_mode"))
        and own.get("auto_pad", "NOTSET") == "NOTSET"
    ):
        pooling.inputs, own["pads"] = pad.inputs[:1], sides[:, 2:].ravel().tolist()


_SHORTCUTS: dict[str, Callable[[Graph, Makers, Node], None]] = {
    "Mul": _expanded_gate,
    "Where": _filled_gaps,
    "Gather": _wrapped_ids,
    "MaxPool": _padding_that_never_wins,
}
