"""The dense layer."""

import math
from typing import Any

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.graph import Unit, Workflow
from jarilo.ops import Epilogue, Matmul, Product
from jarilo.units.layers.activation import GDActivation
from jarilo.units.layers.declarations import setting
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.layer import Layer, Packed
from jarilo.units.layers.net_unit import viewed
from jarilo.units.layers.weighted import Weighted, WeightedLayer
from jarilo.units.layers.weighted_gradient import WeightedGradient


class _Dense(Weighted):
    flatten: bool = setting(validation.switch, True)

    @property
    def flattens(self) -> bool:
        return self.flatten and self.sequences is None

    def rows(self) -> Shape:
        """The axes of the input that the product leaves as they are."""
        return self.input.shape[: 1 if self.flattens else -1]

    def bias_size(self) -> int:
        return math.prod(self.output_shape()) // math.prod(self.rows())

    def weights_shape(self) -> Shape:
        shape = self.bias_size(), self.input.size // math.prod(self.rows())
        return shape[::-1] if self.weights_transposed else shape

    def as_rows(self, array: Array) -> Array:
        """A product takes the first axis for the rows."""
        return array if self.flattens else viewed(array, (math.prod(self.rows()), array.shape[-1]))

    def matmul(self, a: Array, b: Array, out: Array, epilogue: Epilogue, **how: Any) -> Product:
        return Matmul(
            a, b, out, epilogue, **how, valid_rows=self.used_rows, bfloat16=self.in_bfloat16
        )


class All2All(_Dense, WeightedLayer, saved_as="All2All", fuses=Fuses.POST_OPS | Fuses.FOLDING):
    """Every input reaches every output. `weights` is (outputs, inputs), over the flat sample.

    `outputs` is a count, or the shape of an output sample. Without `flatten`, it maps the last axis
    alone, with the same weights at each place: (batch, T, D) becomes (batch, T, outputs).
    So it does with packed tokens.
    """

    packed = Packed.TOO
    outputs: Shape = setting(validation.integers)

    def __init__(self, workflow: Workflow | None, **settings: Any) -> None:
        if "outputs" not in settings or "output_sample_shape" in settings:
            raise JariloTypeError(
                "give it outputs, a count or a shape, which replaces Veles' output_sample_shape"
            )
        super().__init__(workflow, **settings)

    def output_shape(self) -> Shape:
        if len(outputs := self.checked("outputs")) > 1 and not self.flattens:
            raise JariloValueError(f"without flatten, outputs must be a count, not {outputs}")
        return *self.rows(), *outputs

    def product(self) -> Product:
        operands = self.as_rows(self.input), self.weights, self.as_rows(self.output)
        return self.matmul(
            *operands,
            self.epilogue(),
            transpose_b=not self.weights_transposed,
            sparse_a=_follows_relu(self),
        )


class GDAll2All(_Dense, WeightedGradient, of=All2All, fuses=Fuses.POST_OPS | Fuses.DERIVATIVE):
    def output_shape(self) -> Shape:
        shape = self.require_array("err_output").shape
        return *self.rows(), *(shape[1:] if self.flattens else shape[-1:])

    def input_product(self, delta: Array, epilogue: Epilogue) -> Product:
        operands = self.as_rows(delta), self.weights, self.as_rows(self.err_input), epilogue
        return self.matmul(
            *operands, transpose_b=self.weights_transposed, sparse_a=self._has_relu()
        )

    def weights_product(self, delta: Array) -> Product:
        a, b, sparse = self.as_rows(delta), self.as_rows(self.input), self._has_relu()
        if self.weights_transposed:
            a, b, sparse = b, a, _follows_relu(self)
        return self.matmul(
            a, b, self.gradient_weights, Epilogue(), transpose_a=True, sparse_a=sparse
        )

    def _has_relu(self) -> bool:
        """If the layer ends in one, its delta is zero wherever that was off."""
        link = self.data_links.get("err_output")
        later = link.source if link and isinstance(link.source, GDActivation) else self
        return "relu" in (self.activation, later.activation)


def _follows_relu(unit: Unit) -> bool:
    """Whether its input has the zeros of a ReLU."""
    if (link := unit.data_links.get("input")) is None or not isinstance(link.source, Layer):
        return False
    # A gradient unit links the input of its layer.
    if link.attribute == "input" or link.source.keeps_zeros:
        return _follows_relu(link.source)
    return link.source.activation == "relu"
