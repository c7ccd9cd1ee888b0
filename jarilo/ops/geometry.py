"""The geometry of a convolution, and its two maps on numpy: `unpack` and its adjoint, `pack`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Shape
from jarilo.errors import JariloValueError

_MAX_INDEX = 2**31 - 1  # Kernels index with 32-bit integers.


def compute_padding(sx: int, sy: int, kx: int, ky: int, sliding: Any = 1) -> tuple[int, ...]:
    """The (left, top, right, bottom) padding that puts every pixel under equally many windows.

    That takes strides which divide the kernel's sizes and are at most half of them.
    """
    for name, size in {"sx": sx, "sy": sy, "kx": kx, "ky": ky}.items():
        validation.integer(name, size)
    slide_x, slide_y = validation.integers("sliding", sliding, 2)
    if slide_x > kx or slide_y > ky:
        raise JariloValueError(f"sliding {sliding} skips pixels with a {kx}x{ky} kernel")
    return (
        kx - slide_x,
        ky - slide_y,
        kx - (sx % slide_x or slide_x),
        ky - (sy % slide_y or slide_y),
    )


@dataclass(frozen=True)
class Geometry:
    """An image of (batch, sy, sx, channels), and its code of (batch, oy, ox, n_kernels).

    Channels and kernels are both cut into `groups` runs, and a kernel sees only its own group's.
    """

    image_shape: Shape
    n_kernels: int
    kx: int
    ky: int
    padding: tuple[int, ...]  # left, top, right, bottom
    sliding: tuple[int, ...]  # x, y
    weights_transposed: bool
    groups: int = 1
    dilation: tuple[int, ...] = (1, 1)  # x, y: the distance between taps

    def __post_init__(self) -> None:
        (batch, sy, sx, channels), (left, top, right, bottom) = self.image_shape, self.padding
        if channels % self.groups or self.n_kernels % self.groups:
            raise JariloValueError(
                f"groups={self.groups} must divide both the input's {channels} channels and "
                f"n_kernels={self.n_kernels}"
            )
        padded = batch, top + sy + bottom, left + sx + right, channels
        if math.prod(padded) > _MAX_INDEX:
            raise JariloValueError(
                f"with their padding, the images are {padded}: over {_MAX_INDEX:,} values"
            )

    @property
    def extent(self) -> tuple[int, int]:
        """The width and the height of a window."""
        return (self.kx - 1) * self.dilation[0] + 1, (self.ky - 1) * self.dilation[1] + 1

    @property
    def code_shape(self) -> Shape:
        batch, sy, sx, _ = self.image_shape
        left, top, right, bottom = self.padding
        oy = 1 + (sy + top + bottom - self.extent[1]) // self.sliding[1]
        ox = 1 + (sx + left + right - self.extent[0]) // self.sliding[0]
        return batch, oy, ox, self.n_kernels

    @property
    def patch(self) -> int:
        """The weights of one kernel."""
        return self.ky * self.kx * self.image_shape[3] // self.groups

    @property
    def weights_shape(self) -> Shape:
        shape = self.n_kernels, self.patch
        return shape[::-1] if self.weights_transposed else shape

    @property
    def safe_padding(self) -> tuple[int, ...] | None:
        """The padding with which a Deconv may divide by a constant, if there is one."""
        for size, slide in zip((self.kx, self.ky), self.sliding, strict=True):
            if slide > size // 2 or size % slide:
                return None
        _, sy, sx, _ = self.image_shape
        return compute_padding(sx, sy, self.kx, self.ky, self.sliding)

    def defines(self) -> dict[str, int]:
        """The sizes by the names that kernels know them by."""
        names = "BATCH", "SY", "SX", "KX", "KY", "SLIDE_X", "SLIDE_Y", "PAD_LEFT", "PAD_TOP"
        sizes = *self.image_shape[:3], self.kx, self.ky, *self.sliding, *self.padding[:2]
        return dict(
            zip((*names, "DILATION_X", "DILATION_Y"), (*sizes, *self.dilation), strict=True)
        )

    def taps(self, image: NDArray[Any], fill: float = 0) -> NDArray[Any]:
        """A view of (ky, kx, batch, oy, ox, channels): the value under each tap of each window."""
        left, top, right, bottom = self.padding
        if any(self.padding):
            image = np.pad(
                image, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=fill
            )
        windows = sliding_window_view(image, self.extent[::-1], axis=(1, 2))
        windows = windows[:, :: self.sliding[1], :: self.sliding[0]]
        return windows[..., :: self.dilation[1], :: self.dilation[0]].transpose(4, 5, 0, 1, 2, 3)

    def unpack(self, image: NDArray[Any]) -> NDArray[Any]:
        """A row for each window, with its values as (y, x, channel)."""
        taps, entries = self.taps(image), self.patch * self.groups
        if image.shape[3] == 1:  # Copying is then fastest along the lines of the image.
            return taps.reshape(entries, -1).T
        return taps.transpose(2, 3, 4, 0, 1, 5).reshape(-1, entries)

    def pack(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Add each entry of such rows to the pixel that it would come from."""
        _, sy, sx, channels = self.image_shape
        _, oy, ox, _ = self.code_shape
        (left, top, right, bottom), (slide_x, slide_y) = self.padding, self.sliding
        windows = rows.reshape(-1, oy, ox, self.ky, self.kx, channels)
        padded = np.zeros(
            (len(windows), top + sy + bottom, left + sx + right, channels), rows.dtype
        )
        for y, x in np.ndindex(self.ky, self.kx):
            under = padded[:, y * self.dilation[1] :: slide_y, x * self.dilation[0] :: slide_x]
            under[:, :oy, :ox] += windows[:, :, :, y, x]
        return padded[:, top : top + sy, left : left + sx]

    def hits(self) -> NDArray[np.int32]:
        """How many windows lie over each value of the image."""
        _, oy, ox, _ = self.code_shape
        return np.broadcast_to(
            self.pack(np.ones((oy * ox, self.patch * self.groups), np.int32)), self.image_shape
        )
