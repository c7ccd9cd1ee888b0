"""The product of two matrices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from jarilo.devices import Array, KernelDevice, Launch
from jarilo.units.products import tiled, vendor
from jarilo.units.products.product import Knobs, Method, Product
from jarilo.units.products.tiling import Problem


@dataclass(frozen=True)
class Matmul(Product):
    """a @ b. Each Array counts as a matrix with its first axis for the rows."""

    transpose_a: bool = False
    transpose_b: bool = False

    def sums(self) -> NDArray[Any]:
        a, b = as_matrix(self.a).mem, as_matrix(self.b).mem
        return (a.T if self.transpose_a else a) @ (b.T if self.transpose_b else b)

    def methods(self) -> Sequence[Method[Any]]:
        return (Dense(),)

    def plan_own_kernel(self, device: KernelDevice) -> list[Launch]:
        rows, columns = as_matrix(self.out).shape
        depth = self.a.size // rows
        problem = Problem(
            rows,
            columns,
            depth,
            row_run=rows,
            row_step=1 if self.transpose_a else depth,
            depth_run=depth,
            depth_step=rows if self.transpose_a else 1,
            b_run=1 if self.transpose_b else columns,
            out_run=columns,
            b_along_depth=self.transpose_b,
        )
        defines = {"TRANSPOSE_B": self.transpose_b}
        _, launches = tiled.multiply(self, device, "matmul", problem, defines, self.a)
        return launches


class Dense(Method[Matmul]):
    """The vendor's library where there is one, and else product.inc."""

    name = "dense"

    def plan(self, product: Matmul, device: KernelDevice, knobs: Knobs) -> list[Launch]:
        a, b, out = map(as_matrix, (product.a, product.b, product.out))
        matrices = replace(product, a=a, b=b, out=out)
        return vendor.plan_checked(matrices, device) or product.plan_own_kernel(device)


def as_matrix(array: Array) -> Array:
    return array.view(0, (array.shape[0], array.size // array.shape[0]))
