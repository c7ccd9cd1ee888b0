"""Planning the launches of a program that includes product.inc."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jarilo.devices import Array, KernelDevice, Launch, Program
from jarilo.devices.device import Traits
from jarilo.devices.source import Defines
from jarilo.devices.workspace import scratch
from jarilo.units.products.cpu_tiles import tile_for_cpu
from jarilo.units.products.gpu_tiles import tile_for_gpu
from jarilo.units.products.product import Knobs, Product
from jarilo.units.products.tiling import Problem, Tiling, ceil_div


def multiply(
    product: Product,
    device: KernelDevice,
    source: str,
    problem: Problem,
    defines: Defines,
    a: Array,
    chosen: Tiling | None = None,
    *,
    knobs: Knobs | None = None,
) -> tuple[Program, list[Launch]]:
    """Build `source`, which includes product.inc, and plan its kernels on `a` and `product.b`."""
    dtype, traits, lanes = product.out.dtype, device.traits, device.traits.max_lanes
    while True:
        if traits.kernel_shape == "cpu":
            tiling = chosen or tile_for_cpu(problem, traits, dtype)
        else:
            tiling = tile_for_gpu(problem, traits, dtype, lanes)
        shared = {**defines, **product.epilogue.defines(), **tiling.defines}
        program = Program(device, [source, tiling.source], shared, dtype, lanes=tiling.lanes)
        if program.lanes == tiling.lanes:
            break
        lanes = program.lanes  # The compiled kernel allows fewer, so tile again for those.

    return program, _launches(product, program, tiling, a)


def candidates(problem: Problem, traits: Traits, dtype: np.dtype[Any]) -> Iterator[Knobs]:
    """Knobs for `multiply` that are worth timing."""
    return iter(())


def _launches(product: Product, program: Program, tiling: Tiling, a: Array) -> list[Launch]:
    launches: list[Launch] = []
    b, output, dtype = product.b, product.epilogue.arguments(product.out), program.dtype
    if tiling.transformed_size:
        b = Array.zeros(tiling.transformed_size, dtype)
        launches.append(program.plan("transform", product.b, b, groups=program.groups_for(b.size)))
    size = tiling.partial_size
    partial = scratch(program.device, "partial", size, dtype) if size else None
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
