"""Finding the activations and layer normalizations that exporters spell as several nodes.

Each exporter has its own spellings, so a run of nodes is told by the values that it computes.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.interop.onnx_import.graph import ARITHMETIC, Graph, Node
from jarilo.ops.activations import ACTIVATIONS

_PARTS = ARITHMETIC | {
    *("Neg", "Pow", "Sqrt", "Reciprocal", "Erf", "Tanh", "Sigmoid", "HardSigmoid", "Softplus"),
    *("Clip", "Relu", "Max", "Min", "Identity", "ReduceMean"),
}
_CURVES = "silu", "gelu", "gelu_tanh", "mish", "hard_swish", "hard_sigmoid"
_MOST_NODES = 16
# Close where the curves bend, and far enough out to meet any bound.
_FAR = np.geomspace(1e-3, 1e30, 100)
_PROBE = np.concatenate([np.linspace(-8, 8, 257), _FAR, -_FAR])
_TOLERANCE: dict[str, Any] = {"rtol": 2e-6, "atol": 2e-6}  # The file's constants are float32.


def simplify(graph: Graph) -> None:
    makers = {node.outputs[0]: place for place, node in enumerate(graph.nodes)}
    needed = set(graph.outputs)
    for place, node in reversed(list(enumerate(graph.nodes))):
        if not needed.intersection(node.outputs):
            continue
        for start, run in _runs(graph, makers, place) if node.operator in ARITHMETIC else ():
            with node.blamed():
                found = _activation(graph, start, run) or _layer_norm(graph, start, run)
            if found:
                graph.nodes[place] = node = found
                break
        needed.update(node.inputs)
    graph.prune()


def _runs(graph: Graph, makers: Mapping[str, int], end: int) -> Iterator[tuple[str, list[Node]]]:
    """The ever longer runs of nodes up to `end` that depend on one tensor alone, with that one."""
    run, open_ends = [graph.nodes[end]], set(graph.varying(graph.nodes[end]))
    while len(run) < _MOST_NODES:
        place = max(makers.get(name, -1) for name in open_ends)
        if place < 0 or (node := graph.nodes[place]).operator not in _PARTS:
            return
        run = [node, *run]
        open_ends = (open_ends - {node.outputs[0]}) | set(graph.varying(node))
        if len(open_ends) == 1:
            yield next(iter(open_ends)), run


def _constants(graph: Graph, run: Sequence[Node]) -> dict[str, NDArray[Any]]:
    names = graph.constants.keys() & {name for node in run for name in node.inputs}
    return {
        name: graph.constants[name].astype(float if graph.is_real(name) else int)
        for name in sorted(names)
    }


def _activation(graph: Graph, start: str, run: Sequence[Node]) -> Node | None:
    constants, end = _constants(graph, run), run[-1]
    if (
        any(x.size != 1 for x in constants.values())
        or any(node.operator == "ReduceMean" for node in run)
        or graph.shapes[start] != graph.shapes[end.outputs[0]]
        or not graph.is_real(start)
    ):
        return None
    found = graph.evaluate(run, constants | {start: _PROBE})[end.outputs[0]].ravel()
    for name in _CURVES:
        curve = ACTIVATIONS[name]
        expected = curve.apply(_PROBE) if curve.late is None else curve.late(_PROBE)[0]
        if np.allclose(found, expected, **_TOLERANCE):
            return Node("Activation", [start], end.outputs, {"name": name}, end.proto)
    return None


def _layer_norm(graph: Graph, start: str, run: Sequence[Node]) -> Node | None:
    constants, end, shape = _constants(graph, run), run[-1], graph.shapes[start]
    means = {graph.shapes[node.outputs[0]] for node in run if node.operator == "ReduceMean"}
    if len(means) != 1 or len(mean := means.pop()) != len(shape):
        return None
    axes = [axis for axis, size in enumerate(shape) if size != mean[axis]]
    if len(axes) != 1 or axes == [0] or graph.shapes[end.outputs[0]] != shape:
        return None
    # Samples of one position. The first is zero, and so shows the shift.
    heights = np.array([0, *np.geomspace(1e-7, 1e3, 11)])[:, np.newaxis]
    rows = heights * np.random.default_rng(0).normal(1, 1, (len(heights), shape[axes[0]]))
    probe = rows.reshape(-1, *(n if i in axes else 1 for i, n in enumerate(shape) if i))
    found = graph.evaluate(run, constants | {start: probe})[end.outputs[0]]
    if found.shape != probe.shape:
        return None
    shift, *_ = found = found.reshape(rows.shape)
    for epsilon in (x.item() for x in constants.values() if x.size == 1 and 0 < x.item() < 1):
        standard = rows - rows.mean(1, keepdims=True)
        standard /= np.sqrt(rows.var(1, keepdims=True) + epsilon)
        scale = ((found - shift) * standard).sum(0) / np.square(standard).sum(0)
        if np.allclose(found, standard * scale + shift, **_TOLERANCE):
            origin = next((x for x in run[-1].inputs if x in constants), end.outputs[0])
            operands = (
                graph.add_constant(f"{end.outputs[0]} {part}", values, graph.origins.get(origin))
                for part, values in (("scale", scale), ("shift", shift))
            )
            settings = {"axis": axes[0], "epsilon": epsilon}
            return Node("LayerNorm", [start, *operands], end.outputs, settings, end.proto)
    return None
