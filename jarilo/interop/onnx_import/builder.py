"""Builder: what the forms need in order to add layers with the file's weights."""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo.devices import Shape
from jarilo.errors import JariloValueError
from jarilo.interop.onnx_import.graph import Graph, Node
from jarilo.interop.onnx_import.values import Value
from jarilo.model.model import Model
from jarilo.units import Layer

AnyLayer = TypeVar("AnyLayer", bound=Layer)
Constant = NDArray[Any]


class _Filled(NamedTuple):
    layer: Layer
    attribute: str
    values: Constant


class Builder:
    """`node` is the one being converted, and `values` are the tensors that later ones read."""

    node: Node

    def __init__(self, graph: Graph, model: Model) -> None:
        self.graph, self.model = graph, model
        self.values: dict[str, Value] = {}
        read = (name for node in graph.nodes for name in graph.varying(node))
        self.readers = Counter([*read, *graph.outputs])  # that are yet to come
        self.logarithms: dict[Layer, Node] = {}  # Softmax layers that stand for a LogSoftmax
        self._filled: defaultdict[str, list[_Filled]] = defaultdict(list)  # by their origins

    @property
    def shape(self) -> Shape:
        """That of the node's result."""
        return self.graph.shapes[self.node.outputs[0]]

    def take(self, name: str) -> Value | Constant:
        """One of the node's inputs."""
        if name in self.graph.constants:
            values = self.graph.constants[name]
            is_narrow = self.graph.is_real(name) and values.itemsize < 4
            return values.astype(np.float32) if is_narrow else values
        self.readers[name] -= 1
        return self.values[name] if self.readers[name] else self.values.pop(name)

    def new(self, kind: type[AnyLayer], **settings: Any) -> AnyLayer:
        return kind(self.model.workflow, **settings)

    def trained(
        self, kind: type[AnyLayer], arrays: dict[str, ArrayLike | None], **settings: Any
    ) -> AnyLayer:
        """A new layer with these parameters, under the name that the file has for it."""
        layer = self.new(kind, name=self._name(), **settings)
        for attribute, values in arrays.items():
            if values is not None:
                self.fill(layer, attribute, values)
        return layer

    def fill(self, layer: Layer, attribute: str, given: ArrayLike) -> None:
        """Layers share a parameter if they have it from the same tensor of the file."""
        with np.errstate(over="ignore"):
            values = np.asarray(given).astype(self.model.dtype)
        if not np.isfinite(values).all():
            raise JariloValueError(f"its {attribute} must be finite")
        if (owner := self.owner_of(values, layer)) is not None:
            layer.link_attrs(owner.layer, (attribute, owner.attribute))
            return
        getattr(layer, attribute).assign(values)
        for origin in self._origins():
            self._filled[origin].append(_Filled(layer, attribute, values))

    def owner_of(self, values: Constant, layer: Layer | None = None) -> _Filled | None:
        """Exporters merge tensors that are alike, so a shared bias of zeros means nothing."""
        is_telling, weights = np.ptp(values) > 0, getattr(layer, "weights", False)
        for other in (x for origin in self._origins() for x in self._filled[origin]):
            is_twin = getattr(other.layer, "weights", None) is weights
            is_candidate = other.layer is not layer and (is_telling or is_twin)
            if is_candidate and np.array_equal(other.values, values.astype(self.model.dtype)):
                return other
        return None

    def is_free(self, layer: Layer) -> bool:
        """Whether the node alone reads this layer, which may thus do the node's work too."""
        return not layer.links_to and all(x.layer is not layer for x in self.values.values())

    def _origins(self) -> list[str]:
        return [self.graph.origins[x] for x in self.node.inputs if x in self.graph.origins]

    def _name(self) -> str | None:
        """As "layer1.0.conv1", from that module's weight, or from the scopes in the node's name."""
        modules = (re.fullmatch(r"(.+)\.(?:weight|bias)", x) for x in self._origins())
        scopes = [*filter(None, self.node.proto.name.split("/")[:-1]), ""]
        path = ".".join(x for x, inner in pairwise(scopes) if not inner.startswith(f"{x}."))
        return re.sub(r"[^\w.-]", "_", next((x[1] for x in modules if x), path)) or None
