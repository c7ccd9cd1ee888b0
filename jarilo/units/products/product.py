"""What every product has: two operands, an output, and an epilogue that finishes the sums."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices import Array, KernelDevice, Launch, Program
from jarilo.devices.source import Defines
from jarilo.units.activations import ACTIVATIONS
from jarilo.units.products.cpu_tiles import tile_for_cpu
from jarilo.units.products.gpu_tiles import tile_for_gpu
from jarilo.units.products.tiling import Problem, Tiling, ceil_div


@dataclass(frozen=True)
class Divisor:
    """How a Deconv averages: by a constant, or for each value by the windows that hit it."""

    constant: int = 1
    hits: Array | None = None

    def divide(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.hits is not None:
            return values / np.maximum(self.hits.mem, 1).astype(values.dtype)
        return values if self.constant == 1 else values / self.constant

    def defines(self) -> Defines:
        return {"DIVISOR": self.constant, "USE_HITS": self.hits is not None}


@dataclass(frozen=True)
class Epilogue:
    """out = alpha * activation(sums / divisor + bias) + beta * out"""

    divisor: Divisor = Divisor()
    bias: Array | None = None
    activation: str = "linear"
    alpha: float = 1.0
    beta: float = 0.0

    def apply(self, sums: NDArray[Any], out: Array) -> None:
        values = self.divisor.divide(sums.reshape(out.shape))
        if self.bias is not None:
            values = values.reshape(-1, self.bias.size) + self.bias.mem
        values = ACTIVATIONS[self.activation].apply(values).reshape(out.shape)
        if self.alpha != 1:
            values = self.alpha * values
        out.assign(values + self.beta * out.mem if self.beta else values)

    def defines(self) -> Defines:
        return {
            **self.divisor.defines(),
            "BIAS_SIZE": 0 if self.bias is None else self.bias.size,
            "ACTIVATION": self.activation.upper(),
        }

    def arguments(self, out: Array) -> tuple[Any, ...]:
        return self.bias, self.divisor.hits, out, self.alpha, self.beta


@dataclass(frozen=True)
class Product(ABC):
    """One product on given Arrays: `compute` does it on numpy, and `plan` on a device."""

    a: Array
    b: Array
    out: Array
    epilogue: Epilogue

    def compute(self) -> None:
        self.epilogue.apply(self.sums(), self.out)

    @abstractmethod
    def sums(self) -> NDArray[Any]:
        """The product before its epilogue, in the order of `out`."""

    @abstractmethod
    def plan(self, device: KernelDevice) -> list[Launch]: ...

    def _multiply(
        self,
        device: KernelDevice,
        source: str,
        problem: Problem,
        defines: Defines,
        a: Array,
        chosen: Tiling | None = None,
    ) -> tuple[Program, list[Launch]]:
        """Build `source`, which includes product.inc, and plan its kernels on `a` and `self.b`."""
        dtype, traits, lanes = self.out.dtype, device.traits, device.traits.max_lanes
        while True:
            if traits.kernel_shape == "cpu":
                tiling = chosen or tile_for_cpu(problem, traits, dtype)
            else:
                tiling = tile_for_gpu(problem, traits, dtype, lanes)
            shared = {**defines, **self.epilogue.defines(), **tiling.defines}
            program = Program(device, [source, tiling.source], shared, dtype, lanes=tiling.lanes)
            if program.lanes == tiling.lanes:
                break
            lanes = program.lanes  # The compiled kernel allows fewer, so tile again for those.

        return program, self._launches(program, tiling, a)

    def _launches(self, program: Program, tiling: Tiling, a: Array) -> list[Launch]:
        launches: list[Launch] = []
        b, output, dtype = self.b, self.epilogue.arguments(self.out), program.dtype
        if tiling.transformed_size:
            b = Array.zeros(tiling.transformed_size, dtype)
            launches.append(program.plan("transform", self.b, b, groups=program.groups_for(b.size)))
        partial = Array.zeros(tiling.partial_size, dtype) if tiling.partial_size else None
        step = tiling.launch_groups or tiling.groups
        for first in range(0, tiling.groups, step):
            arguments = (a, b, partial, *output, *([first] if tiling.launch_groups else []))
            groups = min(step, tiling.groups - first)
            launches.append(program.plan("multiply", *arguments, groups=groups))
        if partial is not None:
            parts, slices, sharers = (tiling.defines[x] for x in ("PARTS", "SLICES", "SHARERS"))
            cells = partial.size // (parts * slices * program.vector)
            groups = parts * ceil_div(cells * sharers, program.lanes)
            launches.append(program.plan("add_slices", partial, *output, groups=groups))
        return launches
