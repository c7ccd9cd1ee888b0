"""The dense layer."""

import math
from typing import Any

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.graph import Unit, Workflow
from jarilo.ops import Epilogue, Matmul, Product
from jarilo.units.layers.activation import GDActivation
from jarilo.units.layers.dropout import Dropout
from jarilo.units.layers.layer import Layer
from jarilo.units.layers.pooling import ChoosingPooling
from jarilo.units.layers.weighted import WeightedLayer
from jarilo.units.layers.weighted_gradient import WeightedGradient


class All2All(WeightedLayer):
    """Every input reaches every output. `weights` is (outputs, inputs), over the flat sample.

    `outputs` is a count, or the shape of an output sample.
    """

    compiled_in = (*WeightedLayer.compiled_in, "outputs")

    def __init__(
        self, workflow: Workflow | None, *, outputs: int | Shape | None = None, **settings: Any
    ) -> None:
        if outputs is None or "output_sample_shape" in settings:
            raise JariloTypeError(
                "give it outputs, a count or a shape, which replaces Veles' output_sample_shape"
            )
        super().__init__(workflow, **settings)
        self.outputs = validation.integers("outputs", outputs)

    def output_shape(self) -> Shape:
        return self.input.shape[0], *validation.integers("outputs", self.outputs)

    def bias_size(self) -> int:
        return _width(self.output_shape())

    def weights_shape(self) -> Shape:
        shape = self.bias_size(), _width(self.input.shape)
        return shape[::-1] if self.weights_transposed else shape

    def product(self) -> Product:
        arrays, transpose = (self.input, self.weights, self.output), not self.weights_transposed
        return Matmul(*arrays, self.epilogue(), transpose_b=transpose, sparse_a=_follows_relu(self))


class GDAll2All(WeightedGradient, of=All2All):
    def shapes(self) -> tuple[Shape, Shape]:
        batch, *sample = self.require_array("err_output").shape or (0,)
        if batch != self.input.shape[0]:
            raise JariloValueError(f"err_output has {batch} rows, and input {self.input.shape[0]}")
        shape = self.bias_size(), _width(self.input.shape)
        return (batch, *sample), shape[::-1] if self.weights_transposed else shape

    def bias_size(self) -> int:
        return _width(self.err_output.shape)

    def input_product(self, delta: Array, epilogue: Epilogue) -> Product:
        arrays, transpose = (delta, self.weights, self.err_input), self.weights_transposed
        return Matmul(*arrays, epilogue, transpose_b=transpose, sparse_a=self._ends_in_relu())

    def weights_product(self, delta: Array) -> Product:
        a, b, sparse = delta, self.input, self._ends_in_relu()
        if self.weights_transposed:
            a, b, sparse = b, a, _follows_relu(self)
        return Matmul(a, b, self.gradient_weights, Epilogue(), transpose_a=True, sparse_a=sparse)

    def _ends_in_relu(self) -> bool:
        """If so, its delta is zero wherever the ReLU was off."""
        link = self.data_links.get("err_output")
        later = link.source if link and isinstance(link.source, GDActivation) else self
        return "relu" in (self.activation, later.activation)


def _follows_relu(unit: Unit) -> bool:
    """Whether its input has the zeros of a ReLU, which dropout and a choosing pooling pass on."""
    if (link := unit.data_links.get("input")) is None:
        return False
    # A gradient unit links the input of its layer.
    if link.attribute == "input" or isinstance(link.source, Dropout | ChoosingPooling):
        return _follows_relu(link.source)
    return isinstance(link.source, Layer) and link.source.activation == "relu"


def _width(shape: Shape) -> int:
    return math.prod(shape[1:])
