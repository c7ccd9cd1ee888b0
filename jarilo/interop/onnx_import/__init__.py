"""An ONNX file as a model. Importing this package needs onnx.

`reading` gives the file's graph with its constants worked out, `detours` and `idioms` shorten that,
and each node's row in `forms` adds its layers. `ends` ties those to the model's inputs and outputs.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jarilo.data.names import listed
from jarilo.errors import JariloError, JariloValueError
from jarilo.interop.onnx_import import detours, ends, idioms, reading
from jarilo.interop.onnx_import.builder import Builder
from jarilo.interop.onnx_import.ends import keywords as keywords
from jarilo.interop.onnx_import.forms import FORMS, JOINS
from jarilo.interop.onnx_import.graph import ILL_FORMED, Graph, Node, lacking
from jarilo.interop.onnx_import.values import Value
from jarilo.model.inputs import Shapes
from jarilo.model.model import Model


@contextmanager
def importing(file: Path) -> Iterator[None]:
    """Errors name the file, and those that its ill-formed values cause become ours."""
    try:
        yield
    except (JariloError, *ILL_FORMED) as error:
        cause = error if isinstance(error, JariloError) else f"it is damaged ({error!r})"
        raise JariloValueError(f"cannot import {file}: {cause}") from error


def read(file: Path, input_shape: Shapes | None) -> Graph:
    graph = reading.read(file, input_shape)
    detours.skip(graph)
    idioms.simplify(graph)
    if others := sorted({node.operator for node in graph.nodes} - FORMS.keys()):
        raise lacking(f"the operator{'s' * (len(others) > 1)} {listed(others)}")
    return graph


def build(graph: Graph, model: Model, channels_last: bool) -> None:
    """Give the layers to a model that has been made with its `keywords`."""
    net = Builder(graph, model)
    ends.take_inputs(net, channels_last)
    for node in graph.nodes:
        with node.blamed():
            _convert(net, node)
    ends.name_outputs(net, channels_last)
    model.complete()
    model.mark_pretrained({layer for layer in model.layers if layer.parameter_names()})


def _convert(net: Builder, node: Node) -> None:
    graph, form, net.node = net.graph, FORMS[node.operator], node
    if node.operator not in JOINS and graph.varying(node) != node.inputs[:1]:
        raise lacking(f"a {node.operator} unless its first input alone depends on the samples")
    parameters = [*inspect.signature(form).parameters.values()][1:]
    is_open = parameters[-1].kind is inspect.Parameter.VAR_KEYWORD
    if not is_open and (others := node.attributes.keys() - {x.name for x in parameters}):
        raise lacking(f"the attribute {min(others)}")
    operands = [
        net.take(name) if name else parameters[min(place, len(parameters) - 1)].default
        for place, name in enumerate(node.inputs)
    ]
    results = form(net, *operands, **node.attributes)
    results = [results] if isinstance(results, Value) else results
    for place, name in enumerate(node.outputs):
        if not net.readers[name]:
            continue
        if place >= len(results):
            raise lacking(f"its further output {name}")
        if (made := results[place].shape) != graph.shapes[name]:
            raise JariloValueError(f"Jarilo would make {made}, and not {graph.shapes[name]}")
        net.values[name] = results[place]
