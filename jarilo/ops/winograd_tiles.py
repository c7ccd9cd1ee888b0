"""A pass of a convolution, cut into Winograd's tiles as in winograd_tiles.cl."""

import math
from dataclasses import astuple, dataclass
from functools import cached_property

from jarilo.devices.source import Defines
from jarilo.ops.geometry import Geometry
from jarilo.ops.tiling import ceil_div

Pair = tuple[int, ...]  # y, x


@dataclass(frozen=True)
class Grid:
    """Images, cut into cells of `phases` pixels. The first starts `border` before the images."""

    size: Pair
    channels: int
    phases: Pair = (1, 1)
    border: Pair = (0, 0)

    @cached_property
    def cells(self) -> Pair:
        return tuple(ceil_div(self.size[i] + self.border[i], self.phases[i]) for i in range(2))

    def vectors(self, vector: int) -> int:
        """Of one cell."""
        return math.prod(self.phases) * ceil_div(self.channels, vector)

    def fields(self) -> str:
        size, channels, phases, border = astuple(self)
        return ", ".join(map(str, (*size, channels, *phases, *border)))


@dataclass(frozen=True)
class Tiles:
    """Tiles of `side` by `side` points. The source is the image, or `backward`, the code."""

    geometry: Geometry
    backward: bool
    side: int

    @cached_property
    def taps(self) -> Pair:
        shape = self.geometry
        return ceil_div(shape.ky, shape.sliding[1]), ceil_div(shape.kx, shape.sliding[0])

    @cached_property
    def size(self) -> Pair:
        """The cells of the target in one tile."""
        return tuple(self.side - taps + 1 for taps in self.taps)

    @cached_property
    def source(self) -> Grid:
        return self._grids()[self.backward]

    @cached_property
    def target(self) -> Grid:
        return self._grids()[not self.backward]

    @cached_property
    def per_image(self) -> Pair:
        return tuple(map(ceil_div, self.target.cells, self.size))

    @cached_property
    def count(self) -> int:
        return self.geometry.image_shape[0] * math.prod(self.per_image)

    @cached_property
    def needed_share(self) -> float:
        """Of the points. A tile that overhangs the target needs one less along that axis."""
        target, share = self.target, 1.0
        for axis, tiles in enumerate(self.per_image):
            phases, border = target.phases[axis], target.border[axis]
            overhang = tiles * self.size[axis] * phases - border - target.size[axis]
            share *= 1 - (border + min(overhang, phases)) / (phases * tiles * self.side)
        return share

    @cached_property
    def tapped_share(self) -> float:
        """Of the points. A phase that lacks its last tap needs one less along that axis."""
        shape = self.geometry
        axes = zip((shape.kx, shape.ky), shape.sliding, strict=True)
        return math.prod(1 - -size % phases / (phases * self.side) for size, phases in axes)

    @cached_property
    def weight_steps(self) -> tuple[int, int, int]:
        """How far apart the weights lie: for taps, the source's channels, and the target's."""
        shape = self.geometry
        channel, kernel = (shape.n_kernels, 1) if shape.weights_transposed else (1, shape.patch)
        tap = channel * shape.image_shape[3]
        return (tap, kernel, channel) if self.backward else (tap, channel, kernel)

    def defines(self) -> Defines:
        names = "TILES_Y", "TILES_X", "TAPS_Y", "TAPS_X", "TAP_STEP", "SOURCE_STEP", "TARGET_STEP"
        return {
            **dict(zip(names, (*self.per_image, *self.taps, *self.weight_steps), strict=True)),
            "SOURCE": self.source.fields(),
            "TARGET": self.target.fields(),
            "BATCH": self.geometry.image_shape[0],
            "SIDE": self.side,
            "KY": self.geometry.ky,
            "KX": self.geometry.kx,
        }

    def _grids(self) -> tuple[Grid, Grid]:
        """The image and the code."""
        shape = self.geometry
        image, code = shape.image_shape, shape.code_shape
        phases, padding = shape.sliding[::-1], shape.padding[1::-1]
        if not self.backward:
            return Grid(image[1:3], image[3], phases, padding), Grid(code[1:3], code[3])
        # Whole cells of padding need no gradient.
        skipped, border = zip(*map(divmod, padding, phases), strict=True)
        reach = tuple(self.taps[i] - 1 - skipped[i] for i in range(2))
        return Grid(image[1:3], image[3], phases, border), Grid(code[1:3], code[3], border=reach)
