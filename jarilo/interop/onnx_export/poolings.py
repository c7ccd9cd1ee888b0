"""The poolings in ONNX.

Those that it has no operator for gather each window's taps, as (batch, channels, windows, taps),
and choose among them as the layers do on numpy.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jarilo.interop.onnx_export.graph import Graph, onnx_pads
from jarilo.units import AvgPooling, Depooling, Layer, MaxPooling, StochasticPooling
from jarilo.units.layers.pooling import ChoosingPooling, Pooling
from jarilo.units.layers.windows import Windows

_FLOAT = 1  # as ONNX numbers its types


def max_pooling(graph: Graph, layer: MaxPooling, x: str) -> str:
    return graph.add("MaxPool", x, **_window_attributes(layer))


def avg_pooling(graph: Graph, layer: AvgPooling, x: str) -> str:
    means = graph.add("AveragePool", x, **_window_attributes(layer))
    if not layer.count_padding:
        return means
    # ONNX's own count_include_pad would count the overhang of a last window as padding.
    plane = _plane(layer)
    return graph.add("Mul", means, plane.average(np.ones(plane.image_shape))[0, ..., 0])


def global_avg_pooling(graph: Graph, layer: Layer, x: str) -> str:
    return graph.add("Flatten", graph.add("GlobalAveragePool", x))


def choosing_pooling(graph: Graph, layer: ChoosingPooling, x: str) -> str:
    chosen = graph.add("GatherElements", _flat(graph, x), _winners(graph, layer), axis=2)
    return _as_output(graph, layer, chosen)


def depooling(graph: Graph, layer: Depooling, x: str, *_: str) -> str:
    pooling = layer.sources[-1]
    assert isinstance(pooling, ChoosingPooling)
    unpooled = _flat(graph, graph.values[pooling.sources[0]])
    zeros = graph.add("ConstantOfShape", graph.add("Shape", unpooled))
    operands = zeros, _winners(graph, pooling), _flat(graph, x)
    sums = graph.add("ScatterElements", *operands, axis=2, reduction="add")
    return _as_output(graph, layer, sums)


def _window_attributes(layer: Pooling) -> dict[str, Any]:
    """Runtimes differ on `ceil_mode`, so the padding reaches as far as the windows do."""
    geometry = layer.windows().geometry
    return {
        "kernel_shape": (geometry.ky, geometry.kx),
        "strides": geometry.sliding[::-1],
        "pads": onnx_pads(geometry.padding),
    }


def _plane(layer: Pooling) -> Windows:
    """The windows over one channel of one image."""
    return replace(layer.windows(), image_shape=(1, *layer.input.shape[1:3], 1))


def _flat(graph: Graph, images: str) -> str:
    return graph.add("Reshape", images, [0, 0, -1])


def _as_output(graph: Graph, layer: Layer, flat: str) -> str:
    return graph.add("Reshape", flat, [0, 0, *layer.output.shape[1:3]])


def _winners(graph: Graph, layer: ChoosingPooling) -> str:
    """The flat index of the pixel that wins each window, as (batch, channels, windows)."""
    if layer not in graph.winners:
        places = _plane(layer).places[..., 0]
        inside, places = places >= 0, np.maximum(places, 0)
        merits = graph.add("Gather", _flat(graph, graph.values[layer.sources[0]]), places, axis=2)
        if layer.by_magnitude:
            merits = graph.add("Abs", merits)
        if isinstance(layer, StochasticPooling):
            taps = _drawn_taps(graph, layer, merits, inside.astype(np.float32))
        else:
            taps = graph.add(
                "ArgMax", graph.add("Where", inside, merits, -np.inf), axis=3, keepdims=0
            )
        first_taps = np.arange(len(places)) * places.shape[1]
        graph.winners[layer] = graph.add(
            "Gather", places.ravel(), graph.add("Add", taps, first_taps)
        )
    return graph.winners[layer]


def _drawn_taps(graph: Graph, layer: StochasticPooling, merits: str, inside: Any) -> str:
    """Outside of training, every sample has the same random numbers: they are a constant."""
    with layer.minibatch.evaluating():
        uniforms = layer.uniforms().reshape(layer.output.shape[0], len(inside), -1)[0]
    chances = graph.add("Mul", graph.add("Relu", merits), inside)
    has_any = graph.add("Greater", graph.add("ReduceSum", chances, [3]), 0.0)
    chances = graph.add("Where", has_any, chances, inside)
    mark = graph.add("Mul", graph.add("ReduceSum", chances, [3]), uniforms.T[..., np.newaxis])
    is_reached = graph.add("LessOrEqual", graph.add("CumSum", chances, 3, exclusive=1), mark)
    wins = graph.add(
        "Cast", graph.add("And", graph.add("Greater", chances, 0.0), is_reached), to=_FLOAT
    )
    return graph.add("ArgMax", wins, axis=3, keepdims=0, select_last_index=1)
