"""The activations in ONNX. `jarilo/ops/activations.py` defines them."""

import math

import numpy as np

from jarilo.errors import JariloValueError
from jarilo.interop.onnx_export.graph import Graph, laid_out
from jarilo.ops.activations import LOG_HEIGHT, LOG_JOINT, LOG_SLOPE, TANH_HEIGHT, TANH_SLOPE
from jarilo.units import Activation, Layer

_OPERATORS = {
    "relu": "Relu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "asinh": "Asinh",
    "elu": "Elu",
    "hard_swish": "HardSwish",
}


def activate(graph: Graph, layer: Layer, x: str) -> str:
    factor = layer.factor if isinstance(layer, Activation) else None
    match layer.activation:
        case "linear":
            return x if factor is None else graph.add("Mul", x, factor)
        case "leaky_relu":  # ONNX's default slope is ours.
            return graph.add("LeakyRelu", x, **({} if factor is None else {"alpha": factor}))
        case "scaled_tanh":
            return _scaled_tanh(graph, x)
        case "tanhlog":
            return _tanhlog(graph, x)
        case "gelu":
            erf = graph.add("Erf", graph.add("Div", x, math.sqrt(2)))
            return graph.add("Mul", graph.add("Mul", x, graph.add("Add", erf, 1.0)), 0.5)
        case "gelu_tanh":
            cubic = graph.add("Add", x, graph.add("Mul", graph.add("Pow", x, 3.0), 0.044715))
            gate = graph.add("Sigmoid", graph.add("Mul", cubic, math.sqrt(8 / math.pi)))
            return graph.add("Mul", x, gate)
        case "silu":
            return graph.add("Mul", x, graph.add("Sigmoid", x))
        case "mish":
            return graph.add("Mul", x, graph.add("Tanh", graph.add("Softplus", x)))
        case "relu6":
            return graph.add("Clip", x, 0.0, 6.0)
        case "hard_sigmoid":
            return graph.add("HardSigmoid", x, alpha=1 / 6)
        case "sincos":
            shape = layer.output.shape[1:]
            is_odd = laid_out(np.arange(math.prod(shape)).reshape(shape) % 2 == 1)
            return graph.add("Where", is_odd, graph.add("Sin", x), graph.add("Cos", x))
        case name if name in _OPERATORS:
            return graph.add(_OPERATORS[name], x)
    raise JariloValueError(f"{layer.label}: the activation {layer.activation} has no ONNX form")


def _scaled_tanh(graph: Graph, x: str) -> str:
    return graph.add("Mul", graph.add("Tanh", graph.add("Mul", x, TANH_SLOPE)), TANH_HEIGHT)


def _tanhlog(graph: Graph, x: str) -> str:
    size, joint = graph.add("Abs", x), float(LOG_JOINT)
    log = graph.add("Add", graph.add("Log", graph.add("Max", size, joint)), math.log(LOG_SLOPE))
    tail = graph.add("Mul", graph.add("Mul", log, LOG_HEIGHT), graph.add("Sign", x))
    return graph.add("Where", graph.add("Greater", size, joint), tail, _scaled_tanh(graph, x))
