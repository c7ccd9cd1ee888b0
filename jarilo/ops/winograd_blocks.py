"""How Winograd's kernels are cut up for a CPU's registers and caches, and what that costs.

Costs count multiply-adds of whole vectors. They were fitted on a CPU with AVX2, and those with
`WIDE` in their names on one with AVX-512.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jarilo.devices.device import Traits
from jarilo.devices.source import Defines
from jarilo.ops.product import Tunables
from jarilo.ops.tile_defaults import KIB, cpu_defaults
from jarilo.ops.tiling import ceil_div
from jarilo.ops.winograd_tiles import Tiles

LINE_BYTES = 64
# A group's arrays must fit in the second-level cache, and on a thread's stack: 512 KiB on macOS.
# CPUs with AVX-512 have at least 1 MiB of that cache.
PRIVATE_BYTES = 312 * KIB
WIDE_PRIVATE_BYTES = 640 * KIB if sys.platform == "linux" else PRIVATE_BYTES
# What arrays of that size lose by crowding the caches.
CROWDING = 0.08
# Transformed weights of up to this size stay in cache beside them.
RESIDENT_BYTES = 64 * KIB
MAX_SUM_ROWS, MAX_SUM_VECTORS, MAX_CUT = 12, 4, 32
# Tiles are taken across the images if that spares this share of the products.
MIN_SPARED = 0.12
# Multiply-adds that must be in flight to hide their latency: over two pipes times four cycles.
MIN_SUMS = 9
# For each point and vector: transforming pixels, passing over sums, fetching a weight from afar,
# and making a transformed weight or a slice's gradient.
TRANSFORM_COST, SUM_COST, STREAM_COST, WEIGHT_COST, SLICE_COST = 7, 3, 1, 40, 16
WIDE_TRANSFORM_COST = 12  # Each vector is a whole cache line.
# What a block's start costs for each point, and how much more the farthest weights cost.
BLOCK_COST, MAX_DISTANCE = 48, 5
# The weight gradient's groups do not depend on the cores, so that its sums do not either.
GRADIENT_GROUPS, MIN_SLICE_TILES, MAX_SLICE_TILES = 32, 96, 512


@dataclass(frozen=True)
class Blocks:
    """For winograd_convolve.cl. The fields from `across` on are tunables, and its defines."""

    tiles: Tiles
    vector: int
    vector_bytes: int
    deep: int  # the vectors that are cut into chunks
    wide: int  # the vectors that are cut into spans
    most_rows: int  # of the sums in registers
    across: bool
    sum_vectors: int
    block: int
    chunk: int
    span: int

    @classmethod
    def options(
        cls, tiles: Tiles, traits: Traits, dtype: np.dtype[Any], tunables: Tunables
    ) -> Iterator[Blocks]:
        """All that fit, among those that agree with `tunables`."""
        vector = traits.vector(dtype)
        deep, wide = cls._sides(tiles, vector)
        across = bool(tunables.get("across", tiles.needed_share <= 1 - MIN_SPARED))

        def most_rows(vectors: int) -> int:
            # Beside the sums, registers hold a row of vectors and one broadcast value.
            return min((traits.vector_registers - 1) // vectors - 1, MAX_SUM_ROWS)

        vectors = tunables.get("sum_vectors") or min(
            range(1, MAX_SUM_VECTORS + 1),
            key=lambda vectors: ceil_div(wide, vectors) * _step_cost(most_rows(vectors), vectors),
        )
        shared = tiles, vector, vector * dtype.itemsize, deep, wide, most_rows(vectors)
        sizes = {
            "block": cls._heights(most_rows(vectors)),
            "chunk": _even_parts(deep),
            "span": [vectors * panels for panels in _even_parts(ceil_div(wide, vectors))],
        }
        allowed = ([tunables[name]] if name in tunables else every for name, every in sizes.items())
        for block, chunk, span in itertools.product(*allowed):
            blocks = cls(*shared, across, vectors, block, chunk, span)
            if span % vectors == 0 and blocks.private_bytes <= blocks.private_limit:
                yield blocks

    @property
    def sum_rows(self) -> int:
        return next(rows for rows in range(self.most_rows, 0, -1) if self.block % rows == 0)

    @property
    def chunks(self) -> int:
        return ceil_div(self.deep, self.chunk)

    @property
    def spans(self) -> int:
        return ceil_div(self.wide, self.span)

    @property
    def cuts(self) -> int:
        """The groups that share a tile."""
        return 1 if self.chunks == 1 else self.spans

    @property
    def private_bytes(self) -> int:
        return self._bytes(self.block * self.chunk) + self._bytes(self.block * self.span)

    @property
    def private_limit(self) -> int:
        return WIDE_PRIVATE_BYTES if self.vector_bytes >= LINE_BYTES else PRIVATE_BYTES

    @property
    def weights_bytes(self) -> int:
        """Of all the transformed weights."""
        return self.chunks * self.spans * self._bytes(self.chunk * self.vector * self.span)

    @property
    def streams_weights(self) -> bool:
        return self.weights_bytes > RESIDENT_BYTES

    def group_tiles(self, traits: Traits) -> int:
        groups = cpu_defaults(traits).groups_for_a_core * max(traits.compute_units, 2)
        return ceil_div(self.tiles.count, ceil_div(groups, self.cuts) * self.block) * self.block

    def cost(self) -> float:
        weights, count = self.deep * self.vector * self.wide, self.tiles.count
        # A core that has an odd block to itself keeps another waiting.
        step = 2 * self.block if self.cuts == 1 else self.sum_rows
        rows = ceil_div(count, step) * step
        products = rows * self._row_cost(self.deep * self.vector, self.chunks)
        blocks = ceil_div(count, self.block)
        products += BLOCK_COST * blocks
        if self.streams_weights:
            # The more there are, the farther away they lie.
            distance = min(max(math.sqrt(self.weights_bytes / KIB**2), 1), MAX_DISTANCE)
            products += STREAM_COST * distance * weights * blocks
        transforms = self._transform_cost * count * (self.deep * self.cuts + self.wide)
        image_cut = self.span if self.tiles.backward else self.chunk
        return self._total(products, transforms + WEIGHT_COST * weights, image_cut)

    def defines(self) -> Defines:
        names = "across", "sum_rows", "sum_vectors", "block", "chunk", "span"
        return {
            **self.tiles.defines(),
            **{name.upper(): getattr(self, name) for name in names},
            "SOURCE_VECTORS": self.tiles.source.vectors(self.vector),
            "TARGET_VECTORS": self.tiles.target.vectors(self.vector),
        }

    @property
    def _transform_cost(self) -> int:
        return WIDE_TRANSFORM_COST if self.vector_bytes >= LINE_BYTES else TRANSFORM_COST

    @staticmethod
    def _sides(tiles: Tiles, vector: int) -> tuple[int, int]:
        return tiles.source.vectors(vector), tiles.target.vectors(vector)

    @staticmethod
    def _heights(most_rows: int) -> list[int]:
        """The blocks that are worth trying. With one run of rows, fetches come too late."""
        return [most_rows * runs for runs in (2, 3, 4, 6)]

    def _row_cost(self, depth: int, passes: int) -> float:
        """Of one point's row of sums, whose `depth` is added up in `passes`."""
        steps = depth * _step_cost(self.sum_rows, self.sum_vectors)
        sums = passes * SUM_COST * self.sum_vectors
        return ceil_div(self.wide, self.sum_vectors) * (steps + sums)

    def _total(self, products: float, transforms: float, image_cut: int) -> float:
        """Points are skipped only where a whole block and a whole cut can do without them."""
        batch, _, _, channels = self.tiles.geometry.image_shape
        if self.across:
            products *= 1 - (1 - self.tiles.needed_share) * (1 - batch % self.block / batch)
        if ceil_div(channels, self.vector) % image_cut == 0:
            products *= self.tiles.tapped_share
        crowding = 1 + CROWDING * self.private_bytes / self.private_limit
        return self.tiles.side**2 * (products + transforms) * crowding

    def _bytes(self, vectors: int) -> int:
        """Of an array with this many vectors for each point, as with PITCH."""
        lines = ceil_div(vectors * self.vector_bytes, LINE_BYTES) | 1
        return self.tiles.side**2 * lines * LINE_BYTES


class GradientBlocks(Blocks):
    """For winograd_gradient.cl, whose products run over the tiles."""

    @property
    def sum_rows(self) -> int:
        rows = self.chunk * self.vector
        return ceil_div(rows, ceil_div(rows, self.most_rows))

    @property
    def cuts(self) -> int:
        return self.chunks * self.spans

    @property
    def private_bytes(self) -> int:
        return super().private_bytes + self._bytes(self.chunk * self.vector * self.span)

    @property
    def slice_tiles(self) -> int:
        """Few enough to stay in the last-level cache for all the groups that share them."""
        count, step = self.tiles.count, self.block if self.across else 1
        wanted = min(ceil_div(GRADIENT_GROUPS, self.cuts), count // MIN_SLICE_TILES)
        # A power of two is shared out evenly, even if it is small.
        slices = 1 << int(math.log2(max(wanted, ceil_div(count, MAX_SLICE_TILES))))
        return ceil_div(count, slices * step) * step

    def group_tiles(self, traits: Traits) -> int:
        return self.slice_tiles

    def cost(self) -> float:
        count, tiles = self.tiles.count, self.slice_tiles
        rows = self.chunks * self.chunk * self.vector  # A short chunk only leaves a core idle.
        slices = ceil_div(count, tiles)
        products = rows * self._row_cost(count, slices * ceil_div(tiles, self.block))
        transforms = (
            self._transform_cost * count * (self.deep * self.spans + self.wide * self.chunks)
        )
        image_cut = self.chunk if self.tiles.geometry.weights_transposed else self.span
        return self._total(products, transforms + SLICE_COST * slices * rows * self.wide, image_cut)

    @staticmethod
    def _sides(tiles: Tiles, vector: int) -> tuple[int, int]:
        source, target = Blocks._sides(tiles, vector)
        return (source, target) if tiles.geometry.weights_transposed else (target, source)

    @staticmethod
    def _heights(most_rows: int) -> list[int]:
        return [8, 12, 16, 24, 32]


def _step_cost(rows: int, vectors: int) -> float:
    """For each row of a tile of sums, at one step of the depth."""
    loads = rows + vectors
    return (max(rows * vectors, MIN_SUMS, loads) + loads / 8) / rows


def _even_parts(total: int) -> list[int]:
    """The sizes that cut `total` into parts of about one size."""
    return sorted({ceil_div(total, ceil_div(total, size)) for size in range(1, MAX_CUT + 1)})
