"""The product of two matrices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from jarilo.devices import Array, KernelDevice, Launch
from jarilo.devices.device import Traits
from jarilo.ops import tiled, vendor
from jarilo.ops.product import Knobs, Method, Product
from jarilo.ops.sparse import Sparse
from jarilo.ops.tiling import Problem


@dataclass(frozen=True)
class Matmul(Product):
    """a @ b. Each Array counts as a matrix with its first axis for the rows.

    `sparse_a` is a hint that many values of `a` will be zero.
    """

    transpose_a: bool = False
    transpose_b: bool = False
    sparse_a: bool = False

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The rows, the columns and the depth."""
        rows = self.out.shape[0]
        return rows, self.out.size // rows, self.a.size // rows

    @property
    def multiply_adds(self) -> int:
        return self.out.size * self.sizes[2]

    def sums(self) -> NDArray[Any]:
        a, b = as_matrix(self.a).mem, as_matrix(self.b).mem
        return (a.T if self.transpose_a else a) @ (b.T if self.transpose_b else b)

    def methods(self) -> Sequence[Method[Any]]:
        return Sparse(), Dense()

    def problem(self) -> Problem:
        rows, columns, depth = self.sizes
        return Problem(
            rows,
            columns,
            depth,
            row_step=1 if self.transpose_a else depth,
            depth_step=rows if self.transpose_a else 1,
            b_along_depth=self.transpose_b,
        )

    def plan_own_kernel(self, device: KernelDevice, knobs: Knobs | None = None) -> list[Launch]:
        problem, defines = self.problem(), {"TRANSPOSE_B": self.transpose_b}
        return tiled.multiply(self, device, "matmul", problem, defines, self.a, knobs=knobs)[1]


class Dense(Method[Matmul]):
    """The vendor's library where there is one, and else product.inc."""

    name = "dense"

    def candidates(self, product: Matmul, traits: Traits) -> Iterator[Knobs]:
        return tiled.candidates(product.problem(), traits, product.out.dtype)

    def plan(self, product: Matmul, device: KernelDevice, knobs: Knobs) -> list[Launch]:
        a, b, out = map(as_matrix, (product.a, product.b, product.out))
        matrices = replace(product, a=a, b=b, out=out)
        return vendor.plan_checked(matrices, device) or product.plan_own_kernel(device, knobs)


def as_matrix(array: Array) -> Array:
    return array.view(0, (array.shape[0], array.size // array.shape[0]))
