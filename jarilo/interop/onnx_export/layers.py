"""The layers that compute, in ONNX: as `predict` runs them, up to their activation."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import units
from jarilo.devices import Array
from jarilo.interop.onnx_export.graph import CHANNELS_FIRST, Graph, makes_images, window_attributes
from jarilo.units import Layer
from jarilo.units.layers.weighted import WeightedLayer


def unchanged(graph: Graph, layer: Layer, x: str) -> str:
    return x


def dense(graph: Graph, layer: units.All2All, x: str) -> str:
    x, shape = graph.channels_last(x, layer.sources[0]), layer.output.shape[1:]
    weights, is_turned = layer.weights.numpy(), layer.weights_transposed  # as others may share them
    if layer.flatten:
        y = graph.add("Gemm", graph.add("Flatten", x), weights, *_bias(layer), transB=1 - is_turned)
        y = y if len(shape) == 1 else graph.reshape(y, shape)
    else:
        y = graph.add("MatMul", x, weights if is_turned else graph.add("Transpose", weights))
        y = graph.add("Add", y, *_bias(layer)) if layer.include_bias else y
    return graph.channels_first(y, layer)


def embedding(graph: Graph, layer: units.Embedding, x: str) -> str:
    ids = graph.channels_last(x, layer.sources[0])
    return graph.channels_first(graph.add("Gather", layer.weights.numpy(), ids), layer)


def conv(graph: Graph, layer: units.Conv, x: str) -> str:
    geometry, count = layer.geometry(), layer.dimensions
    x, kernels = graph.spatial(x, layer), _kernels(layer)
    taps = {"dilations": geometry.dilation[::-1][-count:], "group": geometry.groups}
    y = graph.add("Conv", x, kernels, *_bias(layer), **window_attributes(geometry, count), **taps)
    return graph.spatial(y, layer)


def deconv(graph: Graph, layer: units.Deconv, x: str) -> str:
    geometry, count = layer.geometry(), layer.dimensions
    window = window_attributes(geometry, count)
    starts = window["pads"][:count]
    reach = (np.array(layer.input.shape[1:-1]) - 1) * window["strides"] + window["kernel_shape"]
    # The last windows may reach past the image, or stop short of its edge.
    excess = reach - starts - layer.output.shape[1:-1]
    window["pads"] = [*starts, *np.maximum(excess, 0).tolist()]
    window["output_padding"] = np.maximum(-excess, 0).tolist()
    operands = graph.spatial(x, layer), _kernels(layer)
    if not layer.average:
        return graph.spatial(graph.add("ConvTranspose", *operands, *_bias(layer), **window), layer)
    hits = np.maximum(geometry.hits()[0, ..., 0], 1.0)
    y = graph.add("ConvTranspose", *operands, **window)
    y = graph.spatial(graph.add("Div", y, hits if np.ptp(hits) else hits[0, 0]), layer)
    return graph.add("Add", y, _by_channel(layer, layer.bias)) if layer.include_bias else y


def _kernels(layer: units.Conv | units.Deconv) -> NDArray[Any]:
    matrix = layer.weights.numpy().T if layer.weights_transposed else layer.weights.numpy()
    window = (layer.ky, layer.kx)[-layer.dimensions :]
    return np.moveaxis(matrix.reshape(len(matrix), *window, -1), -1, 1)


def _bias(layer: WeightedLayer) -> list[NDArray[Any]]:
    return [layer.bias.numpy()] if layer.include_bias else []


def _by_channel(layer: Layer, values: Array) -> NDArray[Any]:
    return values.numpy().reshape((-1, 1, 1) if makes_images(layer) else -1)


def scale(graph: Graph, layer: units.Scale, x: str) -> str:
    y = graph.add("Mul", x, _by_channel(layer, layer.scale))
    return graph.add("Add", y, _by_channel(layer, layer.shift)) if layer.include_bias else y


def multiply(graph: Graph, layer: units.Multiply, *factors: str) -> str:
    """A gate of (batch, channels) gets the axes that it lacks."""
    *places, channels = layer.output.shape[1:]
    gate = (channels, 1, 1) if makes_images(layer) else (*[1] * len(places), channels)
    full = (
        graph.reshape(x, gate) if places and len(source.output.shape) == 2 else x
        for x, source in zip(factors, layer.sources, strict=True)
    )
    return graph.add("Mul", *full)


def softmax(graph: Graph, layer: units.Softmax, x: str) -> str:
    return graph.add("Softmax", x, axis=_channel_axis(layer))


def swiglu(graph: Graph, layer: units.SwiGLU, gate: str, values: str) -> str:
    return graph.add("Mul", graph.add("Mul", gate, graph.add("Sigmoid", gate)), values)


def _channel_axis(layer: Layer) -> int:
    return 1 if makes_images(layer) else -1


def batch_norm(graph: Graph, layer: units.BatchNorm, x: str) -> str:
    arrays = layer.scale, layer.shift, layer.running_mean, layer.running_variance
    values = (array.numpy() for array in arrays)
    return _over_channels(graph, layer, "BatchNormalization", x, *values, epsilon=layer.epsilon)


def layer_norm(graph: Graph, layer: units.LayerNorm, x: str) -> str:
    operands = graph.channels_last(x, layer), layer.scale.numpy(), layer.shift.numpy()
    y = graph.add("LayerNormalization", *operands, axis=-1, epsilon=layer.epsilon)
    return graph.channels_first(y, layer)


def rms_norm(graph: Graph, layer: units.RMSNorm, x: str) -> str:
    power = graph.add("ReduceMean", graph.add("Mul", x, x), axes=[_channel_axis(layer)])
    y = graph.add("Div", x, graph.add("Sqrt", graph.add("Add", power, layer.epsilon)))
    return graph.add("Mul", y, _by_channel(layer, layer.scale))


def response_norm(graph: Graph, layer: units.LocalResponseNorm, x: str) -> str:
    if not layer.alpha or not layer.beta:  # which onnxruntime refuses
        return graph.add("Mul", x, layer.k**-layer.beta)
    size = min(layer.n // 2, layer.input.shape[-1] - 1) * 2 + 1
    settings = {"size": size, "alpha": layer.alpha * size, "beta": layer.beta, "bias": layer.k}
    return _over_channels(graph, layer, "LRN", x, **settings)


def _over_channels(
    graph: Graph, layer: Layer, operator: str, x: str, *operands: Any, **attributes: Any
) -> str:
    """For operators that take images: any other sample passes as a column of pixels."""
    if makes_images(layer):
        return graph.add(operator, x, *operands, **attributes)
    shape = layer.output.shape[1:]
    pixels = graph.reshape(x, (math.prod(shape[:-1]), 1, shape[-1]))
    y = graph.add(operator, graph.transpose(pixels, CHANNELS_FIRST), *operands, **attributes)
    return graph.reshape(graph.transpose(y, (0, 2, 3, 1)), shape)
