"""The layers that move values about, in ONNX."""

import numpy as np

from jarilo import units
from jarilo.interop.onnx_export.graph import CHANNELS_FIRST, Graph, makes_images, onnx_pads


def concat(graph: Graph, layer: units.Concat, *parts: str) -> str:
    axis = layer.axis % len(layer.output.shape)
    axis = CHANNELS_FIRST.index(axis) if makes_images(layer) else axis
    return graph.add("Concat", *parts, axis=axis)


def cutter(graph: Graph, layer: units.Cutter, x: str) -> str:
    starts = onnx_pads(layer.padding)[:2]
    return graph.add("Slice", x, starts, np.add(starts, layer.output.shape[1:3]), [2, 3])


def pad(graph: Graph, layer: units.Pad, x: str) -> str:
    left, top, right, bottom = layer.edges()
    if makes_images(layer):
        return graph.add("Pad", x, [0, 0, top, left, 0, 0, bottom, right])
    return graph.add("Pad", x, [0, left, 0, 0, right, 0])


def permute(graph: Graph, layer: units.Permute, x: str) -> str:
    y = graph.transpose(graph.channels_last(x, layer.sources[0]), layer.checked("axes"))
    return graph.channels_first(y, layer)


def upsample(graph: Graph, layer: units.Upsample, x: str) -> str:
    before, after = np.array(layer.input.shape[1:-1]), np.array(layer.output.shape[1:-1])
    x = graph.spatial(x, layer)
    if layer.mode == "bilinear":
        sizes = graph.add("Concat", graph.add("Shape", x, end=2), after, axis=0)
        places = "align_corners" if layer.align_corners else "half_pixel"
        x = graph.add(
            "Resize", x, "", "", sizes, mode="linear", coordinate_transformation_mode=places
        )
    elif (after % before).any():  # Resize would round some places the other way, in float32.
        for axis, (old, new) in enumerate(zip(before, after, strict=True), 2):
            x = graph.add("Gather", x, np.arange(new) * old // new, axis=axis)
    else:
        x = graph.add("Resize", x, "", [1, 1, *(after / before)])
    return graph.spatial(x, layer)
