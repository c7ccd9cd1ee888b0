"""What `predict` does around the layers: scaling the inputs, and reading the outputs."""

import math
from typing import NamedTuple

import numpy as np

from jarilo.data.transforms import Labels, Normalizer
from jarilo.devices import Shape
from jarilo.errors import JariloValueError
from jarilo.interop.onnx_export.graph import Graph
from jarilo.model.links import Link
from jarilo.model.model import Model

# Up to this many deviations from zero, float32 rounds a value by under 1/4000 of a deviation.
_FARTHEST_IN_FLOAT32 = 2**12


class Result(NamedTuple):
    value: str
    sample_shape: Shape
    are_probabilities: bool = False
    dtype: str = "float32"


def input_type(model: Model, name: str) -> str:
    if model.inputs[name].integers:
        return "int64"
    return "float32" if model.encoding is None else _type_for(model.encoding.inputs[name])


def _type_for(normalizer: Normalizer) -> str:
    """float32 cannot tell large values apart that vary little, such as times in seconds."""
    is_far = np.abs(normalizer.mean) / _FARTHEST_IN_FLOAT32 > normalizer.deviation
    return "float64" if is_far.any() else "float32"


def normalized(graph: Graph, model: Model, name: str) -> str:
    """The input of this name, as the first layers get it."""
    if (encoding := model.encoding) is None or model.inputs[name].integers:
        return name
    x, mean, deviation = name, encoding.inputs[name].mean, encoding.inputs[name].deviation
    is_wide, is_first = input_type(model, name) == "float64", name == next(iter(model.inputs))
    if (schema := encoding.frames.get(name, encoding.schema if is_first else None)) is not None:
        fills = [
            float(column.fill if column.categories is None else 0)
            for column in schema.columns
            for _ in column.input_names
        ]
        medians = np.reshape(fills, model.inputs[name].shape)
        x = graph.add(
            "Where", graph.add("IsNaN", x), graph.exact(medians) if is_wide else medians, x
        )
    if is_wide:
        x = graph.add("Div", graph.add("Sub", x, graph.exact(mean)), graph.exact(deviation))
        return graph.cast(x, "float32")
    if deviation.min() < np.finfo(np.float32).tiny:
        raise JariloValueError(f"an input varies by {deviation.min():g}, too little for float32")
    if mean.any():
        x = graph.add("Sub", x, mean)
        # What the mean has lost to float32 counts once the difference is small.
        x = graph.add("Sub", x, mean - mean.astype(np.float32))
    return x if (deviation == 1).all() else graph.add("Div", x, deviation)


def predictions(graph: Graph, model: Model, name: str) -> Result:
    result = _predictions(graph, model, name)
    if model.loss.links.get(name, Link()).drops_axis(result.sample_shape):
        return result._replace(value=graph.reshape(result.value, ()), sample_shape=())
    return result


def _predictions(graph: Graph, model: Model, name: str) -> Result:
    """As `Evaluator.predictions`, or `Link.predictions` for an output that is yet to be trained."""
    layer, encoding = model.outputs[name], model.encoding
    x, shape = graph.channels_last(graph.values[layer], layer), layer.output.shape[1:]
    if encoding is None or name not in encoding.targets:
        link = model.loss.links.get(name, Link())
        return _linked(graph, x, shape, link.function, link.class_axis)
    loss, transform = model.loss.of(name, encoding), encoding.targets[name]
    if isinstance(transform, Labels):
        if loss.link == "sigmoid":  # One output stands for two classes.
            x = graph.add("Mul", graph.add("Flatten", x), 0.5)
            logits = graph.add("Concat", graph.add("Neg", x), x, axis=1)
            return _linked(graph, logits, (2,), "softmax", 1)
        if math.prod(shape) == len(transform.classes):
            return _linked(graph, graph.add("Flatten", x), transform.classes.shape, "softmax", 1)
    elif loss.link == "identity":
        return _in_units(graph, x, shape, transform)
    return _linked(graph, x, shape, loss.link, loss.class_axis)


def _linked(graph: Graph, x: str, shape: Shape, function: str, class_axis: int) -> Result:
    if function == "identity":
        return Result(x, shape)
    if function == "sigmoid":
        return Result(graph.add("Sigmoid", x), shape, True)
    operator = {"softmax": "Softmax", "log_softmax": "LogSoftmax"}[function]
    return Result(graph.add(operator, x, axis=class_axis), shape, function == "softmax")


def _in_units(graph: Graph, x: str, shape: Shape, targets: Normalizer) -> Result:
    if _type_for(targets) == "float64":
        x = graph.add("Mul", graph.cast(x, "float64"), graph.exact(targets.deviation))
        return Result(graph.add("Add", x, graph.exact(targets.mean)), shape, dtype="float64")
    return Result(graph.add("Add", graph.add("Mul", x, targets.deviation), targets.mean), shape)
