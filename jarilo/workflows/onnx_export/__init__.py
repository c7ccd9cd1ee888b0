"""A model as an ONNX file: its normalization, its layers, what they mean, and the metadata."""

import json
import logging
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from jarilo.data.encoding import Encoding
from jarilo.data.names import listed
from jarilo.devices import Shape
from jarilo.errors import JariloError, JariloValueError
from jarilo.units import Layer
from jarilo.workflows import prediction
from jarilo.workflows.loss import Loss
from jarilo.workflows.onnx_export.activations import activate
from jarilo.workflows.onnx_export.graph import Graph
from jarilo.workflows.onnx_export.layers import EXPORTERS

# The first operator set with LayerNormalization, and the file format of its day.
OPSET, _IR_VERSION = 17, 8
_INPUT = "input"
# A protocol buffer ends at 2 GiB, and the nodes need a little.
_MOST_BYTES = 2**31 - 2**24

logger = logging.getLogger("jarilo")


def serialize(layers: Sequence[Layer], encoding: Encoding | None, loss: Loss) -> bytes:
    """The contents of an ONNX file that computes what `predict` does."""
    start, last = layers[0], layers[-1]
    if foreign := [layer for layer in layers[1:] if type(layer) not in EXPORTERS]:
        raise refusal([_with_its_class(layer) for layer in foreign])
    graph = Graph()
    graph.scope = start.label
    inputs = _INPUT if encoding is None else _normalized(graph, encoding, start.output.shape[1:])
    graph.values[start] = graph.channels_first(inputs, start)
    for layer in layers[1:]:
        graph.scope = layer.label
        sources = (graph.values[source] for source in layer.sources)
        graph.values[layer] = activate(graph, layer, EXPORTERS[type(layer)](graph, layer, *sources))

    graph.scope = name = "output"
    result, shape = graph.channels_last(graph.values[last], last), last.output.shape[1:]
    if encoding is not None:
        result = _predictions(graph, result, encoding, loss)
        shape = shape if encoding.classes is None else encoding.classes.shape
        name = "probabilities" if encoding.classes is not None or loss.is_binary else name
    graph.finish(result, name)
    shapes = {_INPUT: start.output.shape[1:], name: shape}
    return _as_bytes(graph, shapes, _metadata(last, encoding, loss))


def refusal(layers: Sequence[str]) -> JariloValueError:
    return JariloValueError(
        f"cannot export {listed(layers)} to ONNX: only Jarilo's built-in layers have an ONNX form"
    )


def _with_its_class(layer: Layer) -> str:
    kind = type(layer).__name__
    return layer.label if layer.name == kind else f"{layer.label} ({kind})"


def _normalized(graph: Graph, encoding: Encoding, shape: Shape) -> str:
    x, mean, deviation = _INPUT, encoding.inputs.mean, encoding.inputs.deviation
    names: Sequence[object] = range(len(mean))
    if (schema := encoding.schema) is not None:
        names = schema.input_names
        fills = [
            float(column.fill if column.categories is None else 0)
            for column in schema.columns
            for _ in column.input_names
        ]
        x = graph.add("Where", graph.add("IsNaN", x), np.reshape(fills, shape), x)
    limits = np.finfo(np.float32)
    if deviation.min() < limits.tiny:
        raise JariloValueError(f"an input varies by {deviation.min():g}, too little for float32")
    if (coarse := np.flatnonzero(np.abs(mean) * limits.eps > deviation / 100)).size:
        logger.warning(
            "The ONNX input is float32, which is too coarse for the inputs %s: they are large and "
            "vary little, so the results may differ from predict's",
            listed(names[index] for index in coarse.tolist()),
        )
    return graph.add("Div", graph.add("Sub", x, mean), deviation)


def _predictions(graph: Graph, outputs: str, encoding: Encoding, loss: Loss) -> str:
    """As `Loss.predictions`."""
    if (targets := encoding.targets) is not None:
        if loss.is_binary:
            return graph.add("Sigmoid", outputs)
        return graph.add("Add", graph.add("Mul", outputs, targets.deviation), targets.mean)
    logits = graph.add("Flatten", outputs)
    if loss.is_binary:
        return graph.add("Sigmoid", graph.add("Mul", logits, [-1.0, 1.0]))
    return graph.add("Softmax", logits, axis=1)


def _metadata(last: Layer, encoding: Encoding | None, loss: Loss) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if encoding is not None and encoding.classes is not None:
        facts["classes"] = encoding.classes.tolist()
    if encoding is not None and encoding.schema is not None:
        facts["label"], facts["input_names"] = encoding.schema.label, encoding.schema.input_names
    if facts:
        facts["output_names"] = prediction.output_names(last, encoding, loss)
    if encoding is not None and encoding.crop:
        facts["crop"] = True
    return facts


def _as_bytes(graph: Graph, shapes: dict[str, Shape], metadata: dict[str, Any]) -> bytes:
    """`shapes` are of a sample of the input, and of the output."""
    if (size := sum(x.nbytes for x in graph.constants.values())) > _MOST_BYTES:
        raise JariloValueError(f"the model has {size:,} bytes, and an ONNX file holds 2 GiB")
    onnx = _onnx()
    helper = onnx.helper
    source, result = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
        for name, shape in shapes.items()
    )
    nodes = [
        helper.make_node(node.operator, node.inputs, [node.output], node.output, **node.attributes)
        for node in graph.nodes
    ]
    constants = [onnx.numpy_helper.from_array(x, name) for name, x in graph.constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "model", [source], [result], constants),
        producer_name="jarilo",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    helper.set_model_props(model, {name: json.dumps(x) for name, x in metadata.items()})
    return model.SerializeToString()


def _onnx() -> ModuleType:
    try:
        import onnx
    except ImportError as error:
        raise JariloError("exporting needs the onnx package: pip install '.[onnx]'") from error
    return onnx
