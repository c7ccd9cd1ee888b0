"""A file's inputs and outputs as a model's."""

from dataclasses import replace
from typing import Any

import onnx

from jarilo import units
from jarilo.data.dataset import INPUT, OUTPUT
from jarilo.errors import JariloValueError
from jarilo.interop.onnx_import import shapes
from jarilo.interop.onnx_import.builder import Builder
from jarilo.interop.onnx_import.forms import FORMS
from jarilo.interop.onnx_import.graph import Graph, lacking
from jarilo.interop.onnx_import.values import Value
from jarilo.model.links import Link
from jarilo.units import Layer

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def keywords(graph: Graph, channels_last: bool) -> dict[str, Any]:
    """Those of a workflow that takes the file's inputs."""
    ids, sizes, types = _ids(graph), {}, {}
    for name, ours in _names(graph.inputs, INPUT).items():
        shape = graph.shapes[name]
        shape = tuple(shape[x] for x in _TO_LAST) if channels_last and len(shape) == 4 else shape
        sizes[ours], types[ours] = shape[1:] or (1,), "int32" if name in ids else "float32"
    # A file that scales its inputs in float64 has values that float32 cannot tell apart.
    is_wide = any(graph.types[node.outputs[0]] == onnx.TensorProto.DOUBLE for node in graph.nodes)
    return {"input_shape": sizes, "input_dtype": types, **({"dtype": "float64"} if is_wide else {})}


def take_inputs(net: Builder, channels_last: bool) -> None:
    for name, layer in zip(net.graph.inputs, net.model.inputs.values(), strict=True):
        x = Value.of(layer, net.graph.batch)
        x = x.transposed(_TO_FIRST) if channels_last and x.rank == 4 else x
        net.values[name] = x.reshaped(net.graph.shapes[name])


def name_outputs(net: Builder, channels_last: bool) -> None:
    outputs: dict[str, Layer] = {}
    for name, ours in _names(net.graph.outputs, OUTPUT).items():
        x = net.values.pop(name)
        x = x.transposed(_TO_LAST) if channels_last and x.rank == 4 else x
        try:
            x, link = _without_link(net, x, ours, is_named=x.layer in outputs.values())
            layer = x.laid_out()
        except JariloValueError as error:
            raise JariloValueError(f"its output {name}: {error}") from error
        if not layer.sources or layer in outputs.values():  # Each output is a layer of its own.
            layer = net.new(units.Affine)(layer)
        outputs[ours] = layer
        if (link := link._replace(is_flat=x.rank == 1)) != Link():
            net.model.links[layer] = link
    for node in net.logarithms.values():
        with node.blamed():
            raise lacking("a LogSoftmax other than an output's, under cross-entropy")
    net.model.outputs = outputs


def _without_link(net: Builder, x: Value, name: str, *, is_named: bool) -> tuple[Value, Link]:
    """A last softmax or sigmoid is left to the loss, which needs the logits."""
    layer, axis = x.layer, x.channel_axis()
    function, class_axis = layer.activation, -1 if axis is None or axis == x.rank - 1 else axis
    is_link = function == "sigmoid" or (function == "softmax" and axis is not None)
    if is_named or not (
        is_link and net.is_free(layer) and net.model.loss.can_apply(name, function)
    ):
        return x, Link("identity", class_axis)
    if isinstance(layer, units.Softmax | units.Activation):
        x = replace(x, layer=layer.sources[0])
        net.model.workflow.remove(layer)
    else:
        layer.activation = "linear"
    function = "log_softmax" if net.logarithms.pop(layer, None) else function
    return x, Link(function, class_axis)


def _ids(graph: Graph) -> set[str]:
    """The tensors that a table is looked up by, and those that they are views of."""
    ids: set[str] = set()
    for node in reversed(graph.nodes):
        if node.operator == "Gather":
            ids.add(node.inputs[1])
        is_view = FORMS[node.operator] in (shapes.reshape, shapes.transpose)
        if node.outputs[0] in ids and (is_view or FORMS[node.operator] is shapes.cast):
            ids.add(node.inputs[0])
        elif not graph.is_real(node.outputs[0]) and not is_view:
            with node.blamed():
                raise lacking("integers, but for an input of ids that a Gather takes as they are")
    return ids


def _names(theirs: list[str], alone: str) -> dict[str, str]:
    if len(theirs) == 1:
        return {theirs[0]: alone}
    names = {name: name.replace("/", "_") for name in theirs}
    if len({*names.values()}) < len(theirs):
        raise JariloValueError(f"the names {theirs} must differ in more than a slash")
    return names
