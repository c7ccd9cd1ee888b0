"""The three passes that serve Conv, GDConv, Deconv and GDDeconv."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from jarilo.ops.bordered import Bordered
from jarilo.ops.depthwise import Depthwise
from jarilo.ops.direct import Direct
from jarilo.ops.geometry import Geometry
from jarilo.ops.product import Method, Product
from jarilo.ops.winograd import Winograd

_BLOCK_VALUES = 1 << 19


@dataclass(frozen=True)
class Pass(Product):
    """Each group is a product of its own. On numpy, the groups are the first axis."""

    kind: ClassVar[Literal["forward", "input_gradient", "weight_gradient"]]
    geometry: Geometry

    def methods(self) -> Sequence[Method[Any]]:
        return Depthwise(), Winograd(), Direct(), Bordered()

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.geometry.code_shape) * self.geometry.patch

    @property
    def _group_channels(self) -> int:
        return self.geometry.image_shape[3] // self.geometry.groups

    def _kernels(self) -> NDArray[Any]:
        """The weights in `b`, with a row for each kernel."""
        shape = self.geometry
        rows = self.b.mem.T if shape.weights_transposed else self.b.mem
        return rows.reshape(shape.groups, -1, shape.patch)

    def _blocks(self, *arrays: NDArray[Any]) -> Iterator[list[NDArray[Any]]]:
        """A few samples at a time, whose unpacked windows then stay in cache."""
        batch, oy, ox, _ = self.geometry.code_shape
        step = max(_BLOCK_VALUES // (oy * ox * self.geometry.patch * self.geometry.groups), 1)
        return (
            [array[start : start + step] for array in arrays] for start in range(0, batch, step)
        )

    def _patches(self, images: NDArray[Any]) -> NDArray[Any]:
        """With a row for each window."""
        shape = self.geometry
        taps = shape.unpack(images).reshape(-1, shape.groups, self._group_channels)
        return taps.swapaxes(0, 1).reshape(shape.groups, -1, shape.patch)

    def _codes(self, code: NDArray[Any]) -> NDArray[Any]:
        shape = self.geometry
        return code.reshape(-1, shape.groups, shape.n_kernels // shape.groups).swapaxes(0, 1)


class Forward(Pass):
    """The image `a` and the weights `b` give the code."""

    kind = "forward"

    def sums(self) -> NDArray[Any]:
        sums, kernels = np.empty(self.geometry.code_shape, self.a.dtype), self._kernels()
        for images, code in self._blocks(self.a.mem, sums):
            np.matmul(self._patches(images), kernels.swapaxes(1, 2), out=self._codes(code))
        return sums


class InputGradient(Pass):
    """The code `a` and the weights `b` give the image."""

    kind = "input_gradient"

    def sums(self) -> NDArray[Any]:
        sums, kernels = np.empty(self.geometry.image_shape, self.a.dtype), self._kernels()
        for code, images in self._blocks(self.a.mem, sums):
            taps = (self._codes(code) @ kernels).reshape(len(kernels), -1, self._group_channels)
            images[...] = self.geometry.pack(taps.swapaxes(0, 1))
        return sums


class WeightGradient(Pass):
    """The image `a` and the code `b` give the weights."""

    kind = "weight_gradient"

    def sums(self) -> NDArray[Any]:
        shape, blocks = self.geometry, self._blocks(self.a.mem, self.b.mem)
        parts = (
            self._codes(code).swapaxes(1, 2) @ self._patches(images) for images, code in blocks
        )
        gradient = reduce(np.add, parts).reshape(-1, shape.patch)
        return gradient.T if shape.weights_transposed else gradient
