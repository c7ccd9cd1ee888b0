"""An ONNX graph as it is being written, in plain Python values.

Within it, images are (batch, channels, height, width), as ONNX's operators take them. All other
samples have their usual shapes.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo.devices import Shape
from jarilo.errors import JariloValueError
from jarilo.ops import Geometry
from jarilo.units import Layer

# The name of a value in the graph, or a constant.
Operand = str | ArrayLike
# Our axes of a batch of images, in the order in which the graph has them.
CHANNELS_FIRST = (0, 3, 1, 2)
ELEMENT_TYPES = {"float32": 1, "int64": 7, "float64": 11}  # as TensorProto numbers them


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
        self._known: dict[object, str] = {}  # the constants by their contents

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Append a node, and return the name of its result. Reals become float32 constants."""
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

    def transpose(self, value: str, axes: Sequence[int]) -> str:
        """Two in a row become one, or none."""
        for node in self.nodes:
            if node.output == value and node.operator == "Transpose" and node.attributes:
                value, axes = node.inputs[0], [node.attributes["perm"][axis] for axis in axes]
        return value if list(axes) == sorted(axes) else self.add("Transpose", value, perm=axes)

    def channels_first(self, value: str, layer: Layer) -> str:
        """A value like the output of `layer`, from our layout to the graph's."""
        return self.transpose(value, CHANNELS_FIRST) if makes_images(layer) else value

    def channels_last(self, value: str, layer: Layer) -> str:
        """The way back."""
        return self.transpose(value, (0, 2, 3, 1)) if makes_images(layer) else value

    def spatial(self, value: str, layer: Layer) -> str:
        """Signals into the layout of an operator that slides along them, or back. Images stay."""
        return value if len(layer.input.shape) == 4 else self.transpose(value, (0, 2, 1))

    def finish(self, outputs: Mapping[str, str]) -> None:
        """Make the values outputs of these names, and drop what they do not depend on."""
        kept = [Node("Identity", [value], name, {}) for name, value in outputs.items()]
        needed = set(outputs.values())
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
        values = values.astype({"f": "f4", "b": "?"}.get(values.dtype.kind, "i8"))
        # Weights that layers share are in the file once.
        key = values.dtype, values.shape, hashlib.sha256(values.tobytes()).digest()
        if key not in self._known:
            self._known[key] = self._new_name("constant")
            self.constants[self._known[key]] = values
        return self._known[key]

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


def window_attributes(geometry: Geometry, dimensions: int) -> dict[str, Any]:
    pads = onnx_pads(geometry.padding)
    return {
        "kernel_shape": (geometry.ky, geometry.kx)[-dimensions:],
        "strides": geometry.sliding[::-1][-dimensions:],
        "pads": pads if dimensions == 2 else pads[1::2],
    }
