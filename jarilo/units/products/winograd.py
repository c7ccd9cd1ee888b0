"""Winograd's convolution on CPUs: when it pays, and how its kernels are cut up."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jarilo.devices.device import Traits
from jarilo.units.products.cpu_tiles import cpu_groups, register_tile
from jarilo.units.products.geometry import Geometry
from jarilo.units.products.tiling import Problem, Tiling, ceil_div

POINTS = 16
# With fewer channels the transforms cost more than they save, and likewise on smaller images.
MIN_CHANNELS, MIN_SIZE = 16, 4
# The transformed weights pass by for each block of tiles, so they must stay in cache.
MAX_WEIGHTS_BYTES = 1 << 20
# A block of transformed tiles, in a private array.
BLOCK_BYTES = 56 * 1024
MAX_BLOCK_TILES = 28
# The bytes of image channels and of kernels whose weight gradient one group sums.
GROUP_CHANNEL_BYTES, GROUP_KERNEL_BYTES = 128, 256
MIN_SLICE_TILES = 192


def pays(geometry: Geometry, traits: Traits, dtype: np.dtype[Any]) -> bool:
    channels = geometry.image_shape[3], geometry.n_kernels
    return (
        traits.kernel_shape == "cpu"
        and (geometry.kx, geometry.ky, *geometry.sliding) == (3, 3, 1, 1)
        and (geometry.groups, *geometry.dilation) == (1, 1, 1)
        and min(channels) >= MIN_CHANNELS
        and min(geometry.code_shape[1:3]) >= MIN_SIZE
        and POINTS * channels[0] * channels[1] * dtype.itemsize <= MAX_WEIGHTS_BYTES
        and POINTS * max(channels) * dtype.itemsize <= BLOCK_BYTES // 2
    )


@dataclass(frozen=True)
class Winograd:
    """One pass over `tiles` tiles of a source with `channels` channels."""

    problem: Problem
    tiles: int
    channels: int
    traits: Traits
    dtype: np.dtype[Any]

    def for_windows(self) -> Tiling:
        vector = self.traits.vector(self.dtype)
        tile_bytes = POINTS * ceil_div(self.channels, vector) * vector * self.dtype.itemsize
        room = min(BLOCK_BYTES // tile_bytes, MAX_BLOCK_TILES)
        rows, vectors = self._register_tile(self.tiles, self.channels, most_rows=room)
        block = room // rows * rows
        group_tiles = ceil_div(ceil_div(self.tiles, self._groups()), rows) * rows
        defines = {
            **self.problem.defines(),
            "PARTIAL": False,
            "TILE_ROWS": rows,
            "TILE_VECTORS": vectors,
            "BLOCK_TILES": block,
            "GROUP_TILES": group_tiles,
        }
        columns = ceil_div(self.problem.columns, vectors * vector) * vectors * vector
        groups, weights = ceil_div(self.tiles, group_tiles), POINTS * self.channels * columns
        return Tiling("winograd_windows", defines, 1, groups, transformed_size=weights)

    def for_weights(self) -> Tiling:
        vector, kernels = self.traits.vector(self.dtype), self.problem.columns
        vector_bytes = vector * self.dtype.itemsize
        channel_vectors = ceil_div(self.channels, vector)
        channel_cuts = ceil_div(channel_vectors, GROUP_CHANNEL_BYTES // vector_bytes)
        group_vectors = ceil_div(channel_vectors, channel_cuts)
        rows, vectors = self._register_tile(group_vectors * vector, MAX_BLOCK_TILES)
        panels = ceil_div(kernels, vectors * vector)
        kernel_cuts = ceil_div(panels, max(GROUP_KERNEL_BYTES // (vectors * vector_bytes), 1))

        cuts = channel_cuts * kernel_cuts
        wanted = max(min(ceil_div(self._groups(), cuts), self.tiles // MIN_SLICE_TILES), 1)
        group_tiles = ceil_div(self.tiles, wanted)
        slices, pitch = ceil_div(self.tiles, group_tiles), ceil_div(kernels, vector) * vector
        defines = {
            **self.problem.defines(),
            "PARTIAL": True,
            "SLICES": slices,
            "PITCH": pitch,
            "SHARERS": 1,
            "TILE_ROWS": rows,
            "TILE_VECTORS": vectors,
            "BLOCK_TILES": MAX_BLOCK_TILES,
            "GROUP_TILES": group_tiles,
            "GROUP_VECTORS": group_vectors,
            "GROUP_PANELS": ceil_div(panels, kernel_cuts),
        }
        return Tiling(
            "winograd_weights", defines, 1, cuts * slices, slices * self.problem.rows * pitch
        )

    def _groups(self) -> int:
        return cpu_groups(self.problem, self.traits)

    def _register_tile(
        self, rows: int, depth: int, most_rows: int = MAX_BLOCK_TILES
    ) -> tuple[int, int]:
        point = replace(self.problem, rows=rows, row_run=rows, depth=depth)
        return register_tile(point, self.traits, self.dtype, most_rows)
