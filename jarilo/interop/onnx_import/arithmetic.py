"""Activations, and sums and products of branches and of constants."""

import math
from collections.abc import Callable

import numpy as np

from jarilo import units
from jarilo.errors import JariloValueError
from jarilo.interop.onnx_import.builder import Builder, Constant
from jarilo.interop.onnx_import.graph import lacking, only
from jarilo.interop.onnx_import.shapes import expand, joined
from jarilo.interop.onnx_import.values import Value
from jarilo.units import Layer
from jarilo.units.layers.activated import ActivatedLayer
from jarilo.units.layers.weighted import WeightedLayer

Operand = Value | Constant

# Activations


def activate(net: Builder, x: Value, *, name: str) -> Value:
    layer = x.layer
    if isinstance(layer, ActivatedLayer) and layer.activation == "linear" and net.is_free(layer):
        layer.activation = name
        return x
    return x.then(net.new(units.Activation, activation=name))


def activation(name: str) -> Callable[[Builder, Value], Value]:
    return lambda net, x: activate(net, x, name=name)


def leaky_relu(net: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    if math.isclose(alpha, 0.01, rel_tol=1e-7):
        return activate(net, x, name="leaky_relu")
    return x.then(net.new(units.Activation, activation="leaky_relu", factor=alpha))


def elu(net: Builder, x: Value, *, alpha: float = 1) -> Value:
    only("alpha", alpha, 1)
    return activate(net, x, name="elu")


def gelu(net: Builder, x: Value, *, approximate: str = "none") -> Value:
    only("approximate", approximate, "none", "tanh")
    return activate(net, x, name="gelu" if approximate == "none" else "gelu_tanh")


def hard_sigmoid(net: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-7) and beta == 0.5:
        return activate(net, x, name="hard_sigmoid")
    return clip(net, x.then(net.new(units.Affine, factor=alpha, offset=beta)), 0, 1)


def prelu(net: Builder, x: Value, slope: Constant) -> Value:
    below = _scaled(net, x.then(net.new(units.Clip, high=0)), "scale", slope)
    return add(net, activate(net, x, name="relu"), below)


def clip(
    net: Builder, x: Value, min: Constant | float = -np.inf, max: Constant | float = np.inf
) -> Value:
    bounds = (np.asarray(bound, float).item() for bound in (min, max))
    low, high = (None if abs(bound) >= np.finfo(np.float32).max else bound for bound in bounds)
    if low == 0 and high in (None, 6):
        return activate(net, x, name="relu6" if high else "relu")
    return x if low is high is None else x.then(net.new(units.Clip, low=low, high=high))


def bound(net: Builder, *operands: Operand) -> Value:
    """Max or Min."""
    branches, constants = _apart(operands)
    if len(branches) > 1 or len(constants) != 1 or constants[0].size != 1:
        raise lacking("this for anything but a tensor and a number")
    return clip(net, branches[0], **{"min" if net.node.operator == "Max" else "max": constants[0]})


# Sums and products


def add(net: Builder, *operands: Operand) -> Value:
    branches, constants = _apart(operands)
    branches = [expand(net, x) for x in branches]
    total = joined(net.new(units.Add), branches) if branches[1:] else branches[0]
    for term in constants:
        total = _shifted(net, total, term)
    return total


def subtract(net: Builder, first: Operand, second: Operand) -> Value:
    return add(net, first, negate(net, second) if isinstance(second, Value) else -second)


def negate(net: Builder, x: Value) -> Value:
    return x.then(net.new(units.Affine, factor=-1))


def multiply(net: Builder, first: Operand, second: Operand) -> Value:
    branches, constants = _apart((first, second))
    if not constants:
        return joined(net.new(units.Multiply), [x.of_rank(len(net.shape)) for x in branches])
    x, factor = expand(net, branches[0]), constants[0]
    if factor.size == 1:
        return x.then(net.new(units.Affine, factor=factor.item()))
    return _scaled(net, x, "scale", factor)


def divide(net: Builder, x: Value, divisor: Constant) -> Value:
    if not divisor.all():
        raise JariloValueError("it divides by zero")
    return multiply(net, x, 1 / divisor.astype(float))


def power(net: Builder, x: Value, exponent: Constant) -> Value:
    only("exponent", exponent, 2)
    return multiply(net, x, x)


def _shifted(net: Builder, x: Value, term: Constant) -> Value:
    """It is the bias of the layer before, if that has none."""
    layer = x.layer
    if (
        isinstance(layer, WeightedLayer | units.Scale)
        and (layer.include_bias, layer.activation) == (False, "linear")
        and net.is_free(layer)
        and _varying_axes(x, term) == [x.channel_axis()] * (layer.output.shape[-1] > 1)
    ):
        layer.include_bias = True
        net.fill(layer, "shift" if isinstance(layer, units.Scale) else "bias", term.ravel())
        return x
    if term.size == 1:
        return x.then(net.new(units.Affine, offset=term.item()))
    return _scaled(net, x, "shift", term)


def _scaled(net: Builder, x: Value, attribute: str, values: Constant) -> Value:
    """By a Scale with this parameter. It is frozen if it prepares the inputs, or divides."""
    axes, shape = _varying_axes(x, values), x.shape
    if len(axes) != 1:
        values, x, axes = np.broadcast_to(values, (1, *shape[1:])), x.flattened(1), [1]
    layer = net.trained(units.Scale, {attribute: values.ravel()}, include_bias=attribute == "shift")
    layer.frozen = net.node.operator == "Div" or not _follows_weights(x.layer)
    return x.along(layer, axes[0]).reshaped(shape)


def _varying_axes(x: Value, values: Constant) -> list[int]:
    if np.broadcast_shapes(x.shape, values.shape) != x.shape:
        raise lacking(f"repeating a tensor of {x.shape} to meet a constant of {values.shape}")
    return [x.axis(axis) for axis in range(-values.ndim, 0) if values.shape[axis] > 1]


def _follows_weights(layer: Layer) -> bool:
    found = [layer]
    for each in found:
        if each.parameter_names() and not each.frozen:
            return True
        found += [source for source in each.sources if source not in found]
    return False


def _apart(operands: tuple[Operand, ...]) -> tuple[list[Value], list[Constant]]:
    branches = [x for x in operands if isinstance(x, Value)]
    return branches, [x for x in operands if not isinstance(x, Value)]
