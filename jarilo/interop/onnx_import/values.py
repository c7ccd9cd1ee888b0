"""Value: a tensor of the file, as a view of a layer's output.

Transposing and reshaping change only the view. So a file that has its channels first and one that
transposes around each convolution both become layers with their channels last, and no copies.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices import Shape
from jarilo.errors import JariloValueError
from jarilo.interop.onnx_import.graph import lacking
from jarilo.units import Layer, Permute, Reshape


@dataclass(frozen=True)
class Value:
    """The output of `layer` for `batch` samples, with its axes in this `order`, then in `shape`.

    `order` leaves out the batch axis and those of size 1, whose places make no difference.
    """

    layer: Layer
    batch: int
    order: tuple[int, ...]
    shape: Shape

    @classmethod
    def of(cls, layer: Layer, batch: int) -> Value:
        shape = batch, *layer.output.shape[1:]
        return cls(layer, batch, _long_axes(shape), shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sample_shape(self) -> Shape:
        if self.shape[:1] != (self.batch,):
            raise lacking(f"tensors that do not begin with the batch axis, as one of {self.shape}")
        return self.shape[1:]

    def axis(self, axis: int) -> int:
        """Counted from the start. It must lie within the samples."""
        if not 0 < abs(axis) < len(self.sample_shape) + 1:
            raise lacking("operators that work across the samples of a batch")
        return axis % self.rank

    # Other views

    def reshaped(self, shape: Sequence[int]) -> Value:
        if math.prod(shape) != math.prod(self.shape):
            raise JariloValueError(f"a tensor of {self.shape} cannot take the shape {tuple(shape)}")
        return replace(self, shape=tuple(shape))

    def of_rank(self, rank: int) -> Value:
        """As broadcasting sees it."""
        return self.reshaped((*[1] * (rank - self.rank), *self.shape))

    def flattened(self, start: int) -> Value:
        """With the axes from `start` on as one."""
        return self.reshaped((*self.shape[:start], math.prod(self.shape[start:])))

    def transposed(self, axes: Sequence[int]) -> Value:
        if axes[0] != 0:
            raise lacking("transposing the batch axis")
        if (own := self.own_axes()) is None:
            return self.plain().transposed(axes)
        order = tuple(own[axis] for axis in axes if axis in own)
        return replace(self, order=order, shape=tuple(self.shape[axis] for axis in axes))

    def plain(self) -> Value:
        return Value.of(self.laid_out(), self.batch).reshaped(self.shape)

    # The layer behind it

    def own_axes(self) -> dict[int, int] | None:
        """For each long axis of a sample, the layer's. None if a reshaping has cut across those."""
        axes = _long_axes((self.batch, *self.sample_shape))
        if [self.shape[x] for x in axes] != [self.layer.output.shape[x] for x in self.order]:
            return None
        return dict(zip(axes, self.order, strict=True))

    def channel_axis(self) -> int | None:
        """Where the layer's last axis is, if that is long and whole."""
        last = len(self.layer.output.shape) - 1
        return next((axis for axis, own in (self.own_axes() or {}).items() if own == last), None)

    def layout(self) -> list[int]:
        """The axes in the order in which the layer has them, so that no copy is needed."""
        if (own := self.own_axes()) is None:
            return list(range(self.rank))
        spare = [axis for axis in range(1, self.rank) if axis not in own]
        if self.rank != len(self.layer.output.shape):
            return [0, *spare, *sorted(own, key=own.__getitem__)]
        ours = {layers: axis for axis, layers in own.items()}
        return [0, *(ours.get(axis) or spare.pop(0) for axis in range(1, self.rank))]

    def in_own_order(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Rows with a number for each value of a sample, in the order of the layer's output."""
        sizes = (self.layer.output.shape[axis] for axis in self.order)
        axes = 0, *(1 + np.argsort(self.order)).tolist()
        return rows.reshape(len(rows), *sizes).transpose(axes).reshape(rows.shape)

    def laid_out(self) -> Layer:
        """A layer whose output is this tensor itself. A lone number for each sample has an axis."""
        layer, shape = self.layer, self.sample_shape or (1,)
        if list(self.order) != sorted(self.order):
            rank = len(layer.output.shape)
            if self.rank == rank and self.own_axes() is not None:
                axes = np.argsort(self.layout()).tolist()
            else:
                axes = [*(axis for axis in range(rank) if axis not in self.order), *self.order]
            layer = _follower(layer, Permute, axes=tuple(axes))
        return layer if layer.output.shape[1:] == shape else _follower(layer, Reshape, shape=shape)

    # Further layers

    def then(self, layer: Layer) -> Value:
        """For a layer that works value by value, and so takes any layout."""
        return replace(self, layer=layer(self.layer))

    def through(self, make: Callable[[Layer], Layer], axes: Sequence[int]) -> Value:
        """For a layer that takes the `axes` in this order, and gives them so."""
        result = Value.of(make(self.transposed(axes).laid_out()), self.batch)
        return result.transposed(np.argsort(axes).tolist())

    def along(self, make: Callable[[Layer], Layer], axis: int) -> Value:
        """For a layer that works on its last axis, which is to be this one."""
        axis = self.axis(axis)
        if axis == self.channel_axis():
            return replace(self, layer=make(self.layer))
        return self.through(make, [*(x for x in self.layout() if x != axis), axis])


def _long_axes(shape: Shape) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(shape) if axis and size > 1)


def _follower(source: Layer, kind: type[Layer], **settings: Any) -> Layer:
    """Branches share a copy."""
    for layer in source.links_to:
        if type(layer) is kind and all(getattr(layer, x) == y for x, y in settings.items()):
            return layer
    return kind(source.workflow, **settings)(source)
