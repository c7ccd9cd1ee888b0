"""How Winograd's kernels are cut up for a CPU's registers and caches, and what that costs.

Costs count multiply-adds of whole vectors. They were fitted on a CPU with AVX2.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from jarilo.devices.device import Traits
from jarilo.devices.source import Defines
from jarilo.units.products.product import Knobs
from jarilo.units.products.tiling import ceil_div
from jarilo.units.products.winograd_tiles import Tiles

LINE_BYTES = 64
# A group's arrays must fit in the second-level cache, and on a thread's stack: 512 KiB on macOS.
PRIVATE_BYTES = 312 << 10
# Transformed weights of up to this size stay in that cache beside them.
RESIDENT_BYTES = 64 << 10
# Tiles are taken across the images if that spares this share of the products.
MIN_SPARED = 0.07
# Multiply-adds that must be in flight to hide their latency: two pipes, four cycles deep.
MIN_SUMS = 8
# For each point and vector: transforming pixels, passing over sums, fetching a weight from afar,
# and making a transformed weight or a slice's gradient.
TRANSFORM_COST, SUM_COST, STREAM_COST, WEIGHT_COST, SLICE_COST = 7, 2, 1.5, 40, 12
# The weight gradient's groups do not depend on the cores, so that its sums do not either.
GRADIENT_GROUPS, MIN_SLICE_TILES, MAX_SLICE_TILES = 32, 128, 512


@dataclass(frozen=True)
class Blocks:
    """The fields are the knobs, and the kernels' defines of those names."""

    tiles: Tiles
    vector: int
    vector_bytes: int
    across: bool
    sum_rows: int
    sum_vectors: int
    block: int
    chunk: int
    span: int

    @classmethod
    def options(
        cls, tiles: Tiles, traits: Traits, dtype: np.dtype[Any], knobs: Knobs
    ) -> Iterator["Blocks"]:
        """All that fit, among those that agree with `knobs`."""
        vector = traits.vector(dtype)
        across = bool(knobs.get("across", tiles.needed_share <= 1 - MIN_SPARED))
        deep, wide = cls.sides(tiles, vector)
        for sum_vectors in _unless_set(knobs, "sum_vectors", range(1, 5)):
            # Beside the sums, registers hold a row of vectors and one broadcast value.
            most_rows = min((traits.vector_registers - 1) // sum_vectors - 1, 12)
            panels = ceil_div(wide, sum_vectors)
            for block, chunk, span in product(
                _unless_set(knobs, "block", cls.heights(most_rows)),
                _unless_set(knobs, "chunk", _even_parts(deep)),
                _unless_set(knobs, "span", [sum_vectors * n for n in _even_parts(panels)]),
            ):
                rows = cls.rows(most_rows, block, chunk * vector)
                sizes = rows, sum_vectors, block, chunk, span
                blocks = cls(tiles, vector, vector * dtype.itemsize, across, *sizes)
                if span % sum_vectors == 0 and blocks.private_bytes <= PRIVATE_BYTES:
                    yield blocks

    @staticmethod
    def sides(tiles: Tiles, vector: int) -> tuple[int, int]:
        """The vectors that are cut into chunks, and those that are cut into spans."""
        return tiles.source.vectors(vector), tiles.target.vectors(vector)

    @staticmethod
    def heights(most_rows: int) -> list[int]:
        """The blocks that are worth trying."""
        return [most_rows * runs for runs in (1, 2, 3, 4, 6)]

    @staticmethod
    def rows(most: int, block: int, chunk_channels: int) -> int:
        """Of the sums in registers."""
        return next(rows for rows in range(most, 0, -1) if block % rows == 0)

    @property
    def chunks(self) -> int:
        return ceil_div(self.sides(self.tiles, self.vector)[0], self.chunk)

    @property
    def spans(self) -> int:
        return ceil_div(self.sides(self.tiles, self.vector)[1], self.span)

    @property
    def private_bytes(self) -> int:
        return self._bytes(self.block * self.chunk, self.block * self.span)

    @property
    def weights_bytes(self) -> int:
        """Of all the transformed weights."""
        return self.chunks * self.spans * self._bytes(self.chunk * self.vector * self.span)

    @property
    def streams_weights(self) -> bool:
        return self.weights_bytes > RESIDENT_BYTES

    @property
    def cuts(self) -> int:
        """The groups that share a tile."""
        return 1 if self.chunks == 1 else self.spans

    def group_tiles(self, traits: Traits) -> int:
        # Runtimes hand out groups in batches, so a few for each core would leave cores idle.
        runs = ceil_div(16 * max(traits.compute_units, 2), self.cuts)
        return ceil_div(self.tiles.count, runs * self.block) * self.block

    def cost(self) -> float:
        deep, wide = self.sides(self.tiles, self.vector)
        weights, count = deep * self.vector * wide, self.tiles.count
        rows = ceil_div(count, self.sum_rows) * self.sum_rows
        products = rows * self._row_cost(deep * self.vector, self.chunks)
        if self.streams_weights:
            products += STREAM_COST * weights * ceil_div(count, self.block)
        transforms = TRANSFORM_COST * count * (deep * self.cuts + wide) + WEIGHT_COST * weights
        return self._total(products, transforms)

    def defines(self) -> Defines:
        knobs = "across", "sum_rows", "sum_vectors", "block", "chunk", "span"
        return {
            **self.tiles.defines(),
            **{name.upper(): getattr(self, name) for name in knobs},
            "SOURCE_VECTORS": self.tiles.source.vectors(self.vector),
            "TARGET_VECTORS": self.tiles.target.vectors(self.vector),
        }

    def _row_cost(self, depth: int, passes: int) -> float:
        """Of one point's row of sums, whose `depth` is added up in `passes`."""
        rows, vectors = self.sum_rows, self.sum_vectors
        step = max(rows * vectors, MIN_SUMS, rows + vectors) + (rows + vectors) / 8
        panels = ceil_div(self.sides(self.tiles, self.vector)[1], vectors)
        return panels * (step / rows * depth + SUM_COST * vectors * passes)

    def _total(self, products: float, transforms: float) -> float:
        share = self.tiles.needed_share if self.across else 1
        # Larger arrays crowd the caches.
        crowding = 1 + 0.03 * self.private_bytes / PRIVATE_BYTES
        return self.tiles.side**2 * (share * products + transforms) * crowding

    def _bytes(self, *vectors: int) -> int:
        """Of arrays with this many vectors for each point, as with PITCH."""
        lines = sum(ceil_div(count * self.vector_bytes, LINE_BYTES) | 1 for count in vectors)
        return self.tiles.side**2 * lines * LINE_BYTES


class GradientBlocks(Blocks):
    """For the weight gradient, whose products run over the tiles."""

    @staticmethod
    def sides(tiles: Tiles, vector: int) -> tuple[int, int]:
        source, target = Blocks.sides(tiles, vector)
        return (source, target) if tiles.geometry.weights_transposed else (target, source)

    @staticmethod
    def heights(most_rows: int) -> list[int]:
        return [8, 12, 16, 24, 32]

    @staticmethod
    def rows(most: int, block: int, chunk_channels: int) -> int:
        return ceil_div(chunk_channels, ceil_div(chunk_channels, most))

    @property
    def private_bytes(self) -> int:
        return super().private_bytes + self._bytes(self.chunk * self.vector * self.span)

    @property
    def cuts(self) -> int:
        return self.chunks * self.spans

    @property
    def slice_tiles(self) -> int:
        """Few enough to stay in the last-level cache for all the groups that share them."""
        even = ceil_div(self.tiles.count * self.cuts, GRADIENT_GROUPS)
        slices = ceil_div(self.tiles.count, min(max(even, MIN_SLICE_TILES), MAX_SLICE_TILES))
        return ceil_div(self.tiles.count, slices)

    def group_tiles(self, traits: Traits) -> int:
        return self.slice_tiles

    def cost(self) -> float:
        deep, wide = self.sides(self.tiles, self.vector)
        count, slices = self.tiles.count, ceil_div(self.tiles.count, self.slice_tiles)
        passes = slices * ceil_div(self.slice_tiles, self.block)
        products = deep * self.vector * self._row_cost(count, passes)
        transforms = TRANSFORM_COST * count * (deep * self.spans + wide * self.chunks)
        return self._total(products, transforms + SLICE_COST * slices * deep * self.vector * wide)


def _unless_set(knobs: Knobs, name: str, values: Any) -> Any:
    return [knobs[name]] if name in knobs else values


def _even_parts(total: int) -> list[int]:
    """The sizes of up to 32 that cut `total` into parts of about one size."""
    return sorted({ceil_div(total, ceil_div(total, size)) for size in range(1, 33)})
