"""MatrixProduct: the operands of a Matmul, as its methods are given them."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from jarilo.devices import Array, KernelDevice, Launch
from jarilo.ops import tiled
from jarilo.ops.product import Product, Tunables
from jarilo.ops.tiling import Problem


@dataclass(frozen=True)
class MatrixProduct(Product):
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

    def plan_own_kernel(
        self, device: KernelDevice, tunables: Tunables | None = None
    ) -> list[Launch]:
        problem, defines = self.problem(), {"TRANSPOSE_B": self.transpose_b}
        return tiled.multiply(self, device, "matmul", problem, defines, self.a, tunables=tunables)[
            1
        ]


def as_matrix(array: Array) -> Array:
    return array.view(0, (array.shape[0], array.size // array.shape[0]))
