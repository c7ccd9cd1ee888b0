"""Each kind of layer in ONNX, as `predict` runs it, up to its activation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import units
from jarilo.interop.onnx_export import poolings
from jarilo.interop.onnx_export.graph import CHANNELS_FIRST, Graph, makes_images, onnx_pads
from jarilo.units import Layer
from jarilo.units.layers.weighted import WeightedLayer


def _unchanged(graph: Graph, layer: Layer, x: str) -> str:
    return x


def _dense(graph: Graph, layer: units.All2All, x: str) -> str:
    rows = graph.add("Flatten", graph.channels_last(x, layer.sources[0]))
    y = graph.add("Gemm", rows, _matrix(layer), *_bias(layer), transB=1)
    shape = layer.output.shape[1:]
    return y if len(shape) == 1 else graph.channels_first(graph.reshape(y, shape), layer)


def _conv(graph: Graph, layer: units.Conv, x: str) -> str:
    geometry = layer.geometry()
    return graph.add(
        "Conv",
        x,
        _kernels(layer),
        *_bias(layer),
        kernel_shape=(geometry.ky, geometry.kx),
        strides=geometry.sliding[::-1],
        dilations=geometry.dilation[::-1],
        pads=onnx_pads(geometry.padding),
        group=geometry.groups,
    )


def _deconv(graph: Graph, layer: units.Deconv, x: str) -> str:
    geometry = layer.geometry()
    kernel, strides = (geometry.ky, geometry.kx), geometry.sliding[::-1]
    starts = onnx_pads(geometry.padding)[:2]
    reach = (np.array(geometry.code_shape[1:3]) - 1) * strides + kernel - starts
    # The last windows may reach past the image, or stop short of its edge.
    excess = reach - geometry.image_shape[1:3]
    y = graph.add(
        "ConvTranspose",
        x,
        _kernels(layer),
        kernel_shape=kernel,
        strides=strides,
        pads=[*starts, *np.maximum(excess, 0).tolist()],
        output_padding=np.maximum(-excess, 0).tolist(),
    )
    if layer.average:
        hits = np.maximum(geometry.hits()[0, ..., 0], 1.0)
        y = graph.add("Div", y, hits if np.ptp(hits) else hits[0, 0])
    return graph.add("Add", y, layer.bias.numpy().reshape(-1, 1, 1)) if layer.include_bias else y


def _matrix(layer: WeightedLayer) -> NDArray[Any]:
    weights = layer.weights.numpy()
    return weights.T if layer.weights_transposed else weights


def _kernels(layer: units.Conv | units.Deconv) -> NDArray[Any]:
    matrix = _matrix(layer)
    return matrix.reshape(len(matrix), layer.ky, layer.kx, -1).transpose(CHANNELS_FIRST)


def _bias(layer: WeightedLayer) -> list[NDArray[Any]]:
    return [layer.bias.numpy()] if layer.include_bias else []


def _batch_norm(graph: Graph, layer: units.BatchNorm, x: str) -> str:
    arrays = layer.scale, layer.shift, layer.running_mean, layer.running_variance
    values = (array.numpy() for array in arrays)
    return _over_channels(graph, layer, "BatchNormalization", x, *values, epsilon=layer.epsilon)


def _layer_norm(graph: Graph, layer: units.LayerNorm, x: str) -> str:
    operands = graph.channels_last(x, layer), layer.scale.numpy(), layer.shift.numpy()
    y = graph.add("LayerNormalization", *operands, axis=-1, epsilon=layer.epsilon)
    return graph.channels_first(y, layer)


def _response_norm(graph: Graph, layer: units.LocalResponseNorm, x: str) -> str:
    if not layer.alpha or not layer.beta:  # which onnxruntime refuses
        return graph.add("Mul", x, layer.k**-layer.beta)
    size = min(layer.n // 2, layer.input.shape[-1] - 1) * 2 + 1
    settings = {"size": size, "alpha": layer.alpha * size, "beta": layer.beta, "bias": layer.k}
    return _over_channels(graph, layer, "LRN", x, **settings)


def _over_channels(
    graph: Graph, layer: Layer, operator: str, x: str, *operands: Any, **attributes: Any
) -> str:
    """For operators that take images: each row of other samples passes as an image of one pixel."""
    if makes_images(layer):
        return graph.add(operator, x, *operands, **attributes)
    shape = layer.output.shape[1:]
    pixels = graph.reshape(x, (shape[-1], 1, 1))
    return graph.reshape(graph.add(operator, pixels, *operands, **attributes), shape)


def _concat(graph: Graph, layer: units.Concat, *parts: str) -> str:
    axis = layer.axis % len(layer.output.shape)
    axis = CHANNELS_FIRST.index(axis) if makes_images(layer) else axis
    return graph.add("Concat", *parts, axis=axis)


def _cutter(graph: Graph, layer: units.Cutter, x: str) -> str:
    starts = onnx_pads(layer.padding)[:2]
    return graph.add("Slice", x, starts, np.add(starts, layer.output.shape[1:3]), [2, 3])


# Each takes the graph, the layer and its sources' values. A subclass may compute something else,
# so only the class itself counts.
EXPORTERS: dict[type[Layer], Callable[..., str]] = {
    units.Activation: _unchanged,
    units.Add: lambda graph, _, *parts: graph.add("Sum", *parts),
    units.All2All: _dense,
    units.AvgPooling: poolings.avg_pooling,
    units.BatchNorm: _batch_norm,
    units.Concat: _concat,
    units.Conv: _conv,
    units.Cutter: _cutter,
    units.Deconv: _deconv,
    units.Depooling: poolings.depooling,
    units.Dropout: _unchanged,
    units.GlobalAvgPooling: poolings.global_avg_pooling,
    units.LayerNorm: _layer_norm,
    units.LocalResponseNorm: _response_norm,
    units.MaxAbsPooling: poolings.choosing_pooling,
    units.MaxPooling: poolings.max_pooling,
    units.Multiply: lambda graph, _, *parts: graph.add("Mul", *parts),
    units.StochasticPooling: poolings.choosing_pooling,
}
