"""Dense layers, tables and normalizations."""

import math

import numpy as np

from jarilo import units
from jarilo.interop.onnx_import.builder import Builder, Constant
from jarilo.interop.onnx_import.graph import lacking, only
from jarilo.interop.onnx_import.values import Value


def gemm(
    net: Builder,
    x: Value,
    matrix: Constant,
    bias: Constant | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    only("transA", transA, 0)
    if bias is not None:
        if math.prod(bias.shape[:-1]) > 1:
            raise lacking("a bias that differs between the rows")
        bias = np.broadcast_to(beta * bias.ravel(), net.shape[-1:])
    return _dense(net, x, alpha * (matrix if transB else matrix.T), bias)


def matmul(net: Builder, x: Value, matrix: Constant) -> Value:
    if math.prod(matrix.shape[:-2]) > 1:
        raise lacking("a product with several matrices")
    return _dense(net, x, matrix.reshape(x.shape[-1], -1).T, None)


def _dense(net: Builder, x: Value, weights: Constant, bias: Constant | None) -> Value:
    outputs, inputs = weights.shape
    rows = math.prod(x.shape[:-1]) // x.batch  # of each sample
    if x.shape[0] != x.batch:  # Keras makes one matrix of all samples' rows.
        x = x.reshaped((x.batch, rows, inputs))
    # A flattened sample is taken as it lies, by weights in that order.
    source, weights = (x.layer, x.in_own_order(weights)) if rows == 1 else (x.laid_out(), weights)
    is_turned = net.owner_of(weights) is None and net.owner_of(weights.T) is not None
    layer = net.trained(
        units.All2All,
        {"weights": weights.T if is_turned else weights, "bias": bias},
        outputs=outputs,
        flatten=rows == 1,
        include_bias=bias is not None,
        weights_transposed=is_turned,
    )
    return Value.of(layer(source), x.batch).reshaped(net.shape)


def embedding(net: Builder, table: Constant, ids: Value) -> Value:
    rows = table.reshape(len(table), -1)
    layer = net.trained(units.Embedding, {"weights": rows}, n_ids=len(rows), outputs=rows.shape[1])
    last = [len(ids.layer.output.shape)] * (rows.shape[1] > 1)
    return Value(layer(ids.layer), ids.batch, (*ids.order, *last), net.shape)


def batch_norm(
    net: Builder,
    x: Value,
    scale: Constant,
    shift: Constant,
    mean: Constant,
    variance: Constant,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    only("spatial", spatial, 1)
    only("training_mode", training_mode, 0)
    arrays = {"scale": scale, "shift": shift, "running_mean": mean, "running_variance": variance}
    settings = {"epsilon": epsilon, "momentum": round(1 - momentum, 6)}
    return x.along(net.trained(units.BatchNorm, {**arrays}, **settings), 1)


def layer_norm(
    net: Builder, x: Value, scale: Constant, shift: Constant | None, *, axis: int, epsilon: float
) -> Value:
    """Over one axis."""
    layer = net.trained(units.LayerNorm, {"scale": scale, "shift": shift}, epsilon=epsilon)
    return x.along(layer, axis)


def layer_normalization(
    net: Builder,
    x: Value,
    scale: Constant,
    shift: Constant | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """Over all axes from `axis` on. `stash_type` is only the precision of the sums."""
    sizes = x.shape[x.axis(axis) :]
    scale, shift = (np.broadcast_to(0 if y is None else y, sizes).ravel() for y in (scale, shift))
    y = layer_norm(net, x.flattened(x.axis(axis)), scale, shift, axis=-1, epsilon=epsilon)
    return y.reshaped(x.shape)


def response_norm(
    net: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Value:
    if size % 2 == 0:
        raise lacking(f"an even size={size}")
    settings = {"n": size, "k": bias, "alpha": alpha / size, "beta": beta}
    return x.along(net.new(units.LocalResponseNorm, **settings), 1)


def softmax(net: Builder, x: Value, *, axis: int | None = None) -> Value:
    if net.graph.opset < 13:  # It then took all axes from `axis` on as one.
        y = x.flattened(x.axis(1 if axis is None else axis)).along(net.new(units.Softmax), -1)
        return y.reshaped(x.shape)
    return x.along(net.new(units.Softmax), -1 if axis is None else axis)


def log_softmax(net: Builder, x: Value, *, axis: int | None = None) -> Value:
    y = softmax(net, x, axis=axis)
    net.logarithms[y.layer] = net.node
    return y


def dropout(
    net: Builder,
    x: Value,
    ratio: Constant | float = 0.5,
    training_mode: Constant | None = None,
    *,
    seed: int = 0,
) -> Value:
    """It drops values in `fit`, by the run's seed, and never in `predict`."""
    return x.then(net.new(units.Dropout, ratio=float(ratio))) if ratio else x
