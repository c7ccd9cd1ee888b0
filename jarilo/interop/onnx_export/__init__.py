"""A model as an ONNX file: its normalization, its layers, what they mean, and the metadata."""

import json
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from jarilo import overrides
from jarilo.data.names import listed
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.transforms import Normalizer
from jarilo.devices import Shape
from jarilo.errors import JariloError, JariloValueError
from jarilo.interop.onnx_export.activations import activate
from jarilo.interop.onnx_export.graph import ELEMENT_TYPES, Graph
from jarilo.interop.onnx_export.layers import EXPORTERS
from jarilo.model import prediction
from jarilo.model.loss import Loss
from jarilo.units import Layer

# The first operator set with LayerNormalization, and the file format of its day.
OPSET, _IR_VERSION = 17, 8
_INPUT = "input"
# A protocol buffer ends at 2 GiB, and the nodes need a little.
_MOST_BYTES = 2**31 - 2**24
# Up to this many deviations from zero, float32 rounds a value by under 1/4000 of a deviation.
_FARTHEST_IN_FLOAT32 = 2**12


def serialize(layers: Sequence[Layer], encoding: Preprocessing | None, loss: Loss) -> bytes:
    """The contents of an ONNX file that computes what `predict` does."""
    start, last = layers[0], layers[-1]
    if foreign := [x for x in layers[1:] if type(x) not in EXPORTERS or overrides.patched(x)]:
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
        link = loss.of(next(iter(encoding.targets)), encoding).link
        result = _predictions(graph, result, encoding, link)
        shape = shape if encoding.classes is None else encoding.classes.shape
        name = name if link == "identity" else "probabilities"
    graph.finish(result, name)
    output_type = _type_for(None if encoding is None else encoding.target_normalizer)
    ends = {_INPUT: (input_type(encoding), start.output.shape[1:]), name: (output_type, shape)}
    return _as_bytes(graph, ends, _metadata(last, encoding, loss))


def input_type(encoding: Preprocessing | None) -> str:
    return _type_for(None if encoding is None else encoding.input_normalizer)


def _type_for(normalizer: Normalizer | None) -> str:
    """float32 cannot tell large values apart that vary little, such as times in seconds."""
    if normalizer is None:
        return "float32"
    is_far = np.abs(normalizer.mean) / _FARTHEST_IN_FLOAT32 > normalizer.deviation
    return "float64" if is_far.any() else "float32"


def refusal(layers: Sequence[str]) -> JariloValueError:
    return JariloValueError(
        f"cannot export {listed(layers)} to ONNX: only Jarilo's built-in layers have an ONNX form"
    )


def _with_its_class(layer: Layer) -> str:
    kind = type(layer).__name__
    if own := overrides.patched(layer):
        return f"{layer.label} (with its own {own[0]})"
    return layer.label if layer.name == kind else f"{layer.label} ({kind})"


def _normalized(graph: Graph, encoding: Preprocessing, shape: Shape) -> str:
    x, mean, deviation = _INPUT, encoding.input_normalizer.mean, encoding.input_normalizer.deviation
    is_wide = input_type(encoding) == "float64"
    if (schema := encoding.schema) is not None:
        fills = [
            float(column.fill if column.categories is None else 0)
            for column in schema.columns
            for _ in column.input_names
        ]
        medians = np.reshape(fills, shape)
        x = graph.add(
            "Where", graph.add("IsNaN", x), graph.exact(medians) if is_wide else medians, x
        )
    if is_wide:
        x = graph.add("Div", graph.add("Sub", x, graph.exact(mean)), graph.exact(deviation))
        return graph.cast(x, "float32")
    if deviation.min() < np.finfo(np.float32).tiny:
        raise JariloValueError(f"an input varies by {deviation.min():g}, too little for float32")
    x = graph.add("Sub", x, mean)
    # What the mean has lost to float32 counts once the difference is small.
    return graph.add("Div", graph.add("Sub", x, mean - mean.astype(np.float32)), deviation)


def _predictions(graph: Graph, outputs: str, encoding: Preprocessing, link: str) -> str:
    """As `Evaluator.predictions`."""
    if (targets := encoding.target_normalizer) is not None:
        if link == "sigmoid":
            return graph.add("Sigmoid", outputs)
        if _type_for(targets) == "float64":
            scaled = graph.add(
                "Mul", graph.cast(outputs, "float64"), graph.exact(targets.deviation)
            )
            return graph.add("Add", scaled, graph.exact(targets.mean))
        return graph.add("Add", graph.add("Mul", outputs, targets.deviation), targets.mean)
    logits = graph.add("Flatten", outputs)
    if link == "sigmoid":
        return graph.add("Sigmoid", graph.add("Mul", logits, [-1.0, 1.0]))
    return graph.add("Softmax", logits, axis=1)


def _metadata(last: Layer, encoding: Preprocessing | None, loss: Loss) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if encoding is not None and encoding.classes is not None:
        facts["classes"] = encoding.classes.tolist()
    if encoding is not None and encoding.schema is not None:
        facts["label"], facts["input_names"] = encoding.schema.label, encoding.schema.input_names
    if facts:
        facts["output_names"] = prediction.output_names(last, encoding, loss)
    if encoding is not None and encoding.crop:
        facts["crop"] = True
    if encoding is not None and encoding.levels:
        facts["value_range"] = encoding.levels
    return facts


def _as_bytes(graph: Graph, ends: dict[str, tuple[str, Shape]], metadata: dict[str, Any]) -> bytes:
    """`ends` has the type and a sample's shape for the input, and for the output."""
    if (size := sum(x.nbytes for x in graph.constants.values())) > _MOST_BYTES:
        raise JariloValueError(f"the model has {size:,} bytes, and an ONNX file holds 2 GiB")
    onnx = _onnx()
    helper = onnx.helper
    source, result = (
        helper.make_tensor_value_info(name, ELEMENT_TYPES[dtype], ["batch", *shape])
        for name, (dtype, shape) in ends.items()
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
