"""An ONNX graph as it is being written, in plain Python values.

Within it, images are (batch, channels, height, width), as ONNX's operators take them. All other
samples have their usual shapes.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo.devices import Shape
from jarilo.errors import JariloValueError
from jarilo.units import Layer

# The name of a value in the graph, or a constant.
Operand = str | ArrayLike
# Our axes of a batch of images, in the order in which the graph has them.
CHANNELS_FIRST = (0, 3, 1, 2)
ELEMENT_TYPES = {"float32": 1, "float64": 11}  # TensorProto's FLOAT and DOUBLE


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class Graph:
    """`values` has the name of each layer's output. New names begin with `scope`."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.values: dict[Layer, str] = {}
        self.winners: dict[Layer, str] = {}  # of the poolings that have needed them
        self.scope = ""
        self._uses: Counter[str] = Counter()

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Append a node, and return the name of its result."""
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        self.nodes.append(Node(operator, inputs, self._new_name(operator), attributes))
        return self.nodes[-1].output

    def exact(self, values: NDArray[np.float64]) -> str:
        """The name of a constant that stays float64."""
        self.constants[name := self._new_name("constant")] = values
        return name

    def cast(self, value: str, dtype: str) -> str:
        return self.add("Cast", value, to=ELEMENT_TYPES[dtype])

    def reshape(self, value: str, sample_shape: Shape) -> str:
        return self.add("Reshape", value, [-1, *sample_shape])

    def channels_first(self, value: str, layer: Layer) -> str:
        """A value like the output of `layer`, from our layout to the graph's."""
        return self.add("Transpose", value, perm=CHANNELS_FIRST) if makes_images(layer) else value

    def channels_last(self, value: str, layer: Layer) -> str:
        """The way back."""
        if not makes_images(layer):
            return value
        for node in self.nodes:
            if node.output == value and node.attributes.get("perm") == CHANNELS_FIRST:
                return node.inputs[0]
        return self.add("Transpose", value, perm=(0, 2, 3, 1))

    def finish(self, value: str, name: str) -> None:
        """Make `value` the output of that name, and drop what it does not depend on."""
        kept, needed = [Node("Identity", [value], name, {})], {value}
        for node in reversed(self.nodes):
            if node.output in needed:
                kept.append(node)
                needed.update(node.inputs)
        self.nodes = kept[::-1]
        self.constants = {name: x for name, x in self.constants.items() if name in needed}

    def _constant(self, given: ArrayLike) -> str:
        values = np.asarray(given)
        if values.dtype.kind == "f":
            largest = np.abs(values).max(initial=0, where=np.isfinite(values))
            if largest > np.finfo(np.float32).max:
                raise JariloValueError(f"{self.scope} holds {largest:g}, too large for float32")
        name = self._new_name("constant")
        self.constants[name] = values.astype({"f": "f4", "b": "?"}.get(values.dtype.kind, "i8"))
        return name

    def _new_name(self, kind: str) -> str:
        self._uses[name := f"{self.scope}/{kind}"] += 1
        return name if self._uses[name] == 1 else f"{name}:{self._uses[name]}"


def makes_images(layer: Layer) -> bool:
    return len(layer.output.shape) == 4


def laid_out(sample: NDArray[Any]) -> NDArray[Any]:
    """A constant with the shape of one of our samples, in the graph's layout."""
    return sample.transpose(2, 0, 1) if sample.ndim == 3 else sample


def onnx_pads(padding: tuple[int, ...]) -> list[int]:
    left, top, right, bottom = padding
    return [top, left, bottom, right]
