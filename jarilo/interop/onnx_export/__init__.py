"""A model as an ONNX file: its normalization, its layers, what they mean, and the metadata."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from jarilo.data.dataset import OUTPUT
from jarilo.data.names import listed
from jarilo.data.transforms import Labels
from jarilo.devices import Shape
from jarilo.errors import JariloValueError
from jarilo.interop import require_onnx
from jarilo.interop.onnx_export import ends
from jarilo.interop.onnx_export.forms import described, form_of
from jarilo.interop.onnx_export.graph import ELEMENT_TYPES, Graph
from jarilo.model import prediction
from jarilo.model.model import Model

# The first operator set with LayerNormalization, and the file format of its day.
OPSET, _IR_VERSION = 17, 8
# A protocol buffer ends at 2 GiB, and the nodes need a little.
_MOST_BYTES = 2**31 - 2**24


class _Port(NamedTuple):
    dtype: str
    sample_shape: Shape


def serialize(model: Model) -> bytes:
    """The contents of an ONNX file that computes what `predict` does."""
    forms = {layer: form_of(layer) for layer in model.complete() if layer.sources}
    if lacking := [layer for layer, form in forms.items() if form is None]:
        why = "a layer of your own needs the method onnx_form"
        if any(layer.output_sequences() is not None for layer in lacking):
            why = 'packed tokens have no ONNX form, but a checkpoint takes format="huggingface"'
        raise JariloValueError(f"cannot export {listed(map(described, lacking))} to ONNX: {why}")
    graph = Graph()
    inputs, outputs, results = dict[str, _Port](), dict[str, _Port](), dict[str, str]()
    for name, source in model.inputs.items():
        graph.scope, inputs[name] = name, _Port(ends.input_type(model, name), source.shape)
        graph.values[source] = graph.channels_first(ends.normalized(graph, model, name), source)
    for layer, form in forms.items():
        assert form is not None
        graph.scope = layer.label
        with layer.blamed():
            graph.values[layer] = form(graph, layer, *map(graph.values.get, layer.sources))
    for name in model.outputs:
        graph.scope = name
        result = ends.predictions(graph, model, name)
        if name == OUTPUT and result.are_probabilities:
            name = "probabilities"
        name += "_output" * (name in inputs)
        results[name], outputs[name] = result.value, _Port(result.dtype, result.sample_shape)
    graph.finish(results)
    return _as_bytes(graph, inputs, outputs, _metadata(model))


def _metadata(model: Model) -> dict[str, Any]:
    if (encoding := model.encoding) is None:
        return {}
    classes = {
        name: x.classes.tolist() for name, x in encoding.targets.items() if isinstance(x, Labels)
    }
    facts: dict[str, Any] = {"classes": _by_name(classes, model)} if classes else {}
    if encoding.schema is not None:
        facts["label"], facts["input_names"] = encoding.schema.label, encoding.schema.input_names
    if encoding.frames:
        facts["input_names"] = {name: x.input_names for name, x in encoding.frames.items()}
    if facts:
        names = {
            name: prediction.output_names(layer, encoding, model.loss, name)
            for name, layer in model.outputs.items()
        }
        facts["output_names"] = _by_name(names, model)
    if encoding.crop:
        facts["crop"] = True
    if encoding.levels:
        facts["value_range"] = encoding.levels
    return facts


def _by_name(values: Mapping[str, Any], model: Model) -> Any:
    """As `predict` has it: a dict, unless the only output has no name."""
    return values[OUTPUT] if model.outputs.keys() == {OUTPUT} else values


def _as_bytes(
    graph: Graph, inputs: dict[str, _Port], outputs: dict[str, _Port], metadata: dict[str, Any]
) -> bytes:
    if (size := sum(x.nbytes for x in graph.constants.values())) > _MOST_BYTES:
        raise JariloValueError(f"the model has {size:,} bytes, and an ONNX file holds 2 GiB")
    onnx = require_onnx("exporting")
    helper = onnx.helper
    sources, results = (
        [
            helper.make_tensor_value_info(name, ELEMENT_TYPES[dtype], ["batch", *shape])
            for name, (dtype, shape) in ports.items()
        ]
        for ports in (inputs, outputs)
    )
    nodes = [
        helper.make_node(node.operator, node.inputs, [node.output], node.output, **node.attributes)
        for node in graph.nodes
    ]
    constants = [onnx.numpy_helper.from_array(x, name) for name, x in graph.constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "model", sources, results, constants),
        producer_name="jarilo",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    helper.set_model_props(model, {name: json.dumps(x) for name, x in metadata.items()})
    contents: bytes = model.SerializeToString()
    try:  # A user's form may name an operator or an attribute that there is not.
        onnx.checker.check_model(contents, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        cause = " ".join(str(error).split())
        raise JariloValueError(f"a layer's ONNX form is not valid: {cause}") from None
    return contents
