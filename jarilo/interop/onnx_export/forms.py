"""Finding a layer's ONNX form: in the table, from the layer itself, or from its formula."""

from collections.abc import Callable
from typing import Any

from jarilo import overrides, units
from jarilo.interop.onnx_export import formulas, layers, poolings, shapes
from jarilo.interop.onnx_export.activations import activate
from jarilo.interop.onnx_export.graph import Graph
from jarilo.units import Layer

# From the graph, the layer and its sources' values, to the value that the layer makes.
Form = Callable[..., str]

# These end before the layer's activation. A subclass may compute something else, so only the class
# itself counts.
FORMS: dict[type[Layer], Form] = {
    units.Activation: layers.unchanged,
    units.Add: lambda graph, _, *parts: graph.add("Sum", *parts),
    units.All2All: layers.dense,
    units.AvgPooling: poolings.avg_pooling,
    units.AvgPooling1D: poolings.avg_pooling,
    units.BatchNorm: layers.batch_norm,
    units.Concat: shapes.concat,
    units.Conv: layers.conv,
    units.Conv1D: layers.conv,
    units.Cutter: shapes.cutter,
    units.Deconv: layers.deconv,
    units.Deconv1D: layers.deconv,
    units.Depooling: poolings.depooling,
    units.Dropout: layers.unchanged,
    units.Embedding: layers.embedding,
    units.GlobalAvgPooling: poolings.global_pooling,
    units.GlobalMaxPooling: poolings.global_pooling,
    units.LayerNorm: layers.layer_norm,
    units.LocalResponseNorm: layers.response_norm,
    units.MaxAbsPooling: poolings.choosing_pooling,
    units.MaxPooling: poolings.max_pooling,
    units.MaxPooling1D: poolings.max_pooling,
    units.Multiply: layers.multiply,
    units.Pad: shapes.pad,
    units.Permute: shapes.permute,
    units.RMSNorm: layers.rms_norm,
    units.Scale: layers.scale,
    units.Softmax: layers.softmax,
    units.StochasticPooling: poolings.choosing_pooling,
    units.SwiGLU: layers.swiglu,
    units.Upsample: shapes.upsample,
}


def form_of(layer: Layer) -> Form | None:
    """None if there is none, or if the layer's code has been replaced since that was written."""
    if hasattr(layer, "onnx_form"):
        is_outdated = overrides.replaced(layer, ("numpy_run", "formula"), since=["onnx_form"])
        return None if is_outdated else _declared
    if overrides.patched(layer):
        return None
    if type(layer) in FORMS:
        return _built_in
    is_formula = getattr(type(layer), "numpy_run", None) is units.Elementwise.numpy_run
    return formulas.elementwise if is_formula else None


def described(layer: Layer) -> str:
    """For the message that it has no form."""
    kind = type(layer).__name__
    if own := overrides.patched(layer):
        return f"{layer.label} (with its own {own[0]})"
    return layer.label if layer.name == kind else f"{layer.label} ({kind})"


def _built_in(graph: Graph, layer: Layer, *inputs: str) -> str:
    y = FORMS[type(layer)](graph, layer, *inputs)
    return activate(graph, layer, y) if "activation" in layer.declarations else y


def _declared(graph: Graph, layer: Any, *inputs: str) -> str:
    """A user's form sees the values in the layout that its `numpy_run` does."""
    ours = map(graph.channels_last, inputs, layer.sources)
    return graph.channels_first(layer.onnx_form(graph, *ours), layer)
