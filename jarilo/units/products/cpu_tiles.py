"""How product_cpu.cl is cut up for a CPU's registers, caches and cores."""

from itertools import product
from typing import Any

import numpy as np

from jarilo.devices.device import Traits
from jarilo.units.products.tile_defaults import cpu_defaults
from jarilo.units.products.tiling import Problem, Tiling, ceil_div

# A CPU group keeps up to this much of b in a private array: a part of the second-level cache.
PACKED_BYTES = 96 * 1024
# A deeper product passes in blocks of this size, which leaves room for the sums and for a.
BLOCK_BYTES = 48 * 1024
MIN_BLOCK_DEPTH = 96
# A slice costs a pass over its sums, and a band costs a copy of b. These sizes pay for that.
MIN_SLICE_DEPTH, MIN_BAND_ROWS = 768, 512
MAX_TILE_ROWS, MAX_TILE_VECTORS = 14, 4
# Row pointers beyond these would be spilled from the integer registers.
MAX_ROW_POINTERS = 8
# Finding a row takes about as long as this many multiply-adds.
POINTER_COST = 8
# Multiply-adds that must be in flight to hide their latency: two pipes, four cycles deep.
MIN_SUMS = 8
# Less work than this many multiply-adds does not pay for a group of its own.
MIN_GROUP_WORK = 1 << 17


def tile_for_cpu(problem: Problem, traits: Traits, dtype: np.dtype[Any]) -> Tiling:
    vector = traits.vector(dtype)
    tile_rows, tile_vectors = register_tile(problem, traits, dtype)
    panel_bytes = tile_vectors * vector * dtype.itemsize
    panels = ceil_div(problem.columns, tile_vectors * vector)
    tiles, wanted = ceil_div(problem.rows, tile_rows), cpu_groups(problem, traits)

    # A wide span reads a fewer times, so columns are cut only where other cuts fall short.
    one_pass = problem.depth * panel_bytes <= PACKED_BYTES
    slices = 1 if one_pass else min(max(problem.depth // MIN_SLICE_DEPTH, 1), wanted)
    cheap_cuts = slices * max(problem.rows // MIN_BAND_ROWS, 1)
    room = PACKED_BYTES // problem.depth if one_pass else BLOCK_BYTES // MIN_BLOCK_DEPTH
    spans = ceil_div(panels, max(min(room // panel_bytes, panels * cheap_cuts // wanted), 1))
    span_panels = ceil_div(panels, spans)
    band_tiles = ceil_div(tiles, min(max(round(wanted / (spans * slices)), 1), tiles))

    share = ceil_div(problem.depth, slices)
    most = share if one_pass else BLOCK_BYTES // (span_panels * panel_bytes)
    limit = ceil_div(share, ceil_div(share, most))
    run = next(n for n in range(min(problem.depth_run, limit), 0, -1) if problem.depth_run % n == 0)
    slice_runs = ceil_div(problem.depth // run, slices)
    slice_blocks = ceil_div(slice_runs, limit // run)
    block_depth = ceil_div(slice_runs, slice_blocks) * run

    defines = {
        "DEPTH_RUN": run,
        "TILE_ROWS": tile_rows,
        "TILE_VECTORS": tile_vectors,
        "BAND_ROWS": band_tiles * tile_rows,
        "SPAN_PANELS": span_panels,
        "BLOCK_DEPTH": block_depth,
    }
    groups = spans * ceil_div(tiles, band_tiles)
    pitch = ceil_div(problem.columns, vector) * vector
    tiling = Tiling("product_cpu", defines, 1, groups)
    return tiling.sliced(problem, slice_blocks * block_depth, pitch, partial=not one_pass)


def cpu_groups(problem: Problem, traits: Traits) -> int:
    """Runtimes hand out groups in batches, so a few for each core would leave cores idle."""
    work = problem.rows * problem.columns * problem.depth
    wanted = ceil_div(16 * max(traits.compute_units, 2), problem.parts)
    return max(min(wanted, work // MIN_GROUP_WORK), 1)


def register_tile(
    problem: Problem, traits: Traits, dtype: np.dtype[Any], most_rows: int = MAX_TILE_ROWS
) -> tuple[int, int]:
    """The rows and vectors of the tile that wastes the least: on edges, latency and loads."""
    vector, registers = traits.vector(dtype), traits.vector_registers

    def pointers(rows: int) -> int:
        return 1 if problem.row_run == problem.rows or problem.row_run % rows == 0 else rows

    def fits(rows: int, vectors: int) -> bool:
        # Beside the sums, registers hold one row of b and one broadcast value of a.
        return rows * vectors + vectors + 1 <= registers and pointers(rows) <= MAX_ROW_POINTERS

    def cost(tile: tuple[int, int]) -> float:
        rows, vectors = tile
        count = ceil_div(problem.rows, rows) * ceil_div(problem.columns, vectors * vector)
        step = max(rows * vectors, MIN_SUMS) + (rows + vectors) / 2
        return count * (step * problem.depth + POINTER_COST * pointers(rows))

    heights = range(1, min(problem.rows, most_rows, MAX_TILE_ROWS) + 1)
    widths = range(1, MAX_TILE_VECTORS + 1)
    return min(((r, v) for r in heights for v in widths if fits(r, v)), key=cost)


def groups_for(work: int, parts: int, traits: Traits, for_a_core: int) -> int:
    """How many groups should share each of `parts` products of so many multiply-adds."""
    wanted = ceil_div(for_a_core * max(traits.compute_units, 2), parts)
    return max(min(wanted, work // MIN_GROUP_WORK), 1)


def register_tiles(
    rows: int, columns: int, traits: Traits, dtype: np.dtype[Any]
) -> list[tuple[int, int]]:
    """Rows and vectors of sums that fit, by how little they waste: on edges, latency and loads."""
    defaults, vector = cpu_defaults(traits), traits.vector(dtype)

    def cost(tile: tuple[int, int]) -> float:
        down, across = tile
        count = ceil_div(rows, down) * ceil_div(columns, across * vector)
        return count * (max(down * across, MIN_SUMS) + (down + across) / 2)

    heights = range(1, min(rows, defaults.tile_rows) + 1)
    tiles = product(heights, range(1, defaults.tile_vectors + 1))
    # Beside the sums, registers hold one row of b and one broadcast value of a.
    return sorted(((r, v) for r, v in tiles if (r + 1) * v < traits.vector_registers), key=cost)
