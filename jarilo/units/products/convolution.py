"""The three passes that serve Conv, GDConv, Deconv and GDDeconv."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from jarilo.devices import Array
from jarilo.units.products.depthwise import Depthwise
from jarilo.units.products.direct import Direct
from jarilo.units.products.geometry import Geometry
from jarilo.units.products.product import Method, Product


@dataclass(frozen=True)
class Pass(Product):
    """Each group is a product of its own. On numpy, the groups are the first axis."""

    kind: ClassVar[Literal["forward", "input_gradient", "weight_gradient"]]
    geometry: Geometry

    def methods(self) -> Sequence[Method[Any]]:
        return Depthwise(), Direct()

    @property
    def _group_channels(self) -> int:
        return self.geometry.image_shape[3] // self.geometry.groups

    def _kernels(self) -> NDArray[Any]:
        """The weights in `b`, with a row for each kernel."""
        shape = self.geometry
        rows = self.b.mem.T if shape.weights_transposed else self.b.mem
        return rows.reshape(shape.groups, -1, shape.patch)

    def _patches(self) -> NDArray[Any]:
        """The image `a`, with a row for each window."""
        shape = self.geometry
        taps = shape.unpack(self.a.mem).reshape(-1, shape.groups, self._group_channels)
        return taps.swapaxes(0, 1).reshape(shape.groups, -1, shape.patch)

    def _codes(self, code: Array) -> NDArray[Any]:
        shape = self.geometry
        return code.mem.reshape(-1, shape.groups, shape.n_kernels // shape.groups).swapaxes(0, 1)


class Forward(Pass):
    """The image `a` and the weights `b` give the code."""

    kind = "forward"

    def sums(self) -> NDArray[Any]:
        return (self._patches() @ self._kernels().swapaxes(1, 2)).swapaxes(0, 1)


class InputGradient(Pass):
    """The code `a` and the weights `b` give the image."""

    kind = "input_gradient"

    def sums(self) -> NDArray[Any]:
        rows = self._codes(self.a) @ self._kernels()
        taps = rows.reshape(len(rows), -1, self._group_channels)
        return self.geometry.pack(taps.swapaxes(0, 1))


class WeightGradient(Pass):
    """The image `a` and the code `b` give the weights."""

    kind = "weight_gradient"

    def sums(self) -> NDArray[Any]:
        shape = self.geometry
        gradient = (self._codes(self.b).swapaxes(1, 2) @ self._patches()).reshape(-1, shape.patch)
        return gradient.T if shape.weights_transposed else gradient
