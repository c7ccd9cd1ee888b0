"""The poolings in ONNX.

Those that it has no operator for gather each window's taps, as (batch, channels, windows, taps),
and choose among them as the layers do on numpy.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jarilo.interop.onnx_export.graph import Graph, window_attributes
from jarilo.units import (
    AvgPooling,
    Depooling,
    GlobalAvgPooling,
    GlobalMaxPooling,
    Layer,
    MaxPooling,
    StochasticPooling,
)
from jarilo.units.layers.pooling import ChoosingPooling, Pooling
from jarilo.units.layers.windows import Windows


def max_pooling(graph: Graph, layer: MaxPooling, x: str) -> str:
    largest = graph.add("MaxPool", graph.spatial(x, layer), **_window_attributes(layer))
    return graph.spatial(largest, layer)


def avg_pooling(graph: Graph, layer: AvgPooling, x: str) -> str:
    means = graph.add("AveragePool", graph.spatial(x, layer), **_window_attributes(layer))
    if layer.count_padding:
        # ONNX's own count_include_pad would count the overhang of a last window as padding.
        plane = _plane(layer)
        means = graph.add("Mul", means, plane.average(np.ones(plane.image_shape))[0, ..., 0])
    return graph.spatial(means, layer)


def global_pooling(graph: Graph, layer: GlobalAvgPooling | GlobalMaxPooling, x: str) -> str:
    operator = "GlobalAveragePool" if isinstance(layer, GlobalAvgPooling) else "GlobalMaxPool"
    pooled = graph.add(operator, graph.spatial(x, layer))
    return graph.spatial(pooled, layer) if layer.keep_axes else graph.add("Flatten", pooled)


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
    return window_attributes(layer.windows().geometry, layer.dimensions)


def _plane(layer: Pooling) -> Windows:
    """The windows over one channel of one image."""
    windows = layer.windows()
    return replace(windows, image_shape=(1, *windows.image_shape[1:3], 1))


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
    wins = graph.cast(graph.add("And", graph.add("Greater", chances, 0.0), is_reached), "float32")
    return graph.add("ArgMax", wins, axis=3, keepdims=0, select_last_index=1)
