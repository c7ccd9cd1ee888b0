"""Windows: where a pooling's windows lie, and the maps between them and the image."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, KernelDevice, Launch, Program, Shape
from jarilo.errors import JariloValueError
from jarilo.graph import Unit
from jarilo.units.layers.conv import checked_setting
from jarilo.units.layers.layer import image_shape
from jarilo.units.products import Geometry

WINDOW_ATTRS = ("kx", "ky", "sliding", "padding", "ceil_mode")


def checked_window_setting(name: str, value: Any) -> Any:
    """One of WINDOW_ATTRS in its full form."""
    return validation.switch(name, value) if name == "ceil_mode" else checked_setting(name, value)


@dataclass(frozen=True)
class Windows:
    """With `ceil_mode`, a last window that overhangs the padded image is kept, and cut off."""

    image_shape: Shape
    kx: int
    ky: int
    sliding: tuple[int, ...]
    padding: tuple[int, ...] = (0, 0, 0, 0)
    ceil_mode: bool = True
    count_padding: bool = False

    @classmethod
    def of(cls, unit: Unit, images: Array, *, count_padding: bool = False) -> "Windows":
        """The windows that the unit's WINDOW_ATTRS lay over `images`."""
        settings = (checked_window_setting(name, getattr(unit, name)) for name in WINDOW_ATTRS)
        return cls(image_shape("the input", images), *settings, count_padding=count_padding)  # type: ignore[misc]

    @cached_property
    def geometry(self) -> Geometry:
        """The windows as a convolution's, padded at the far edges as far as they reach."""
        _, height, width, channels = self.image_shape
        overhangs = []
        for axis, (size, window) in enumerate(((width, self.kx), (height, self.ky))):
            slide, (before, after) = self.sliding[axis], self.padding[axis::2]
            if max(before, after) >= window:
                raise JariloValueError(
                    f"padding {self.padding} would fill a window of kx={self.kx}, ky={self.ky}"
                )
            room = before + size + after - window
            count = 1 + (-(-room // slide) if self.ceil_mode else room // slide)
            count = min(count, -(-(before + size) // slide))  # None may start beyond the image.
            if count < 1:
                raise JariloValueError(
                    f"a window of kx={self.kx}, ky={self.ky} does not fit images that are {width} "
                    f"wide and {height} high"
                )
            overhangs.append(max((count - 1) * slide + window - before - size, 0))
        padding = (*self.padding[:2], *overhangs)
        return Geometry(self.image_shape, channels, self.kx, self.ky, padding, self.sliding, False)

    @property
    def pooled_shape(self) -> Shape:
        return self.geometry.code_shape

    # numpy

    def gather(self, images: NDArray[Any]) -> NDArray[Any]:
        """Images as (windows, taps, channels), with zeros beyond the edges."""
        return self.geometry.unpack(images).reshape(-1, self.ky * self.kx, self.image_shape[3])

    @cached_property
    def places(self) -> NDArray[np.int32]:
        """The flat index of each value that `gather` gives, or -1 beyond the edges."""
        counted = np.arange(1, np.prod(self.image_shape) + 1, dtype=np.int32)
        return self.gather(counted.reshape(self.image_shape)) - 1

    def average(self, images: NDArray[Any]) -> NDArray[Any]:
        sums = self.gather(images).sum(1).reshape(self.pooled_shape)
        return sums / self._areas().astype(images.dtype)

    def spread_evenly(self, pooled: NDArray[Any]) -> NDArray[Any]:
        """The adjoint of `average`."""
        shares = pooled.reshape(self.pooled_shape) / self._areas().astype(pooled.dtype)
        rows = shares.reshape(-1, self.image_shape[3])
        return self.geometry.pack(np.tile(rows, self.ky * self.kx))

    def spread_to(self, winners: NDArray[Any], pooled: NDArray[Any]) -> NDArray[Any]:
        """Images in which each window's value is added to its winner."""
        sums = np.bincount(winners.ravel(), pooled.ravel(), int(np.prod(self.image_shape)))
        return sums.reshape(self.image_shape)

    def _areas(self) -> NDArray[Any]:
        """What each window's average divides by, as (oy, ox, 1)."""
        lengths = []
        for axis, window in enumerate((self.kx, self.ky)):
            (before, after), size = self.padding[axis::2], self.image_shape[2 - axis]
            low, high = (-before, size + after) if self.count_padding else (0, size)
            starts = np.arange(self.pooled_shape[2 - axis]) * self.sliding[axis] - before
            lengths.append(np.minimum(starts + window, high) - np.maximum(starts, low))
        return np.outer(lengths[1], lengths[0])[..., np.newaxis]

    # Kernels

    def program(
        self,
        device: KernelDevice,
        dtype: np.dtype[Any],
        *,
        average: bool = False,
        by_magnitude: bool = False,
        stochastic: bool = False,
    ) -> Program:
        names = ("BATCH", "SY", "SX", "N_CHANNELS", "OY", "OX", "SLIDE_X", "SLIDE_Y")
        sides = ("PAD_LEFT", "PAD_TOP", "PAD_RIGHT", "PAD_BOTTOM")
        sizes = *self.image_shape, *self.pooled_shape[1:3], *self.sliding, *self.padding
        defines = dict(zip((*names, *sides), sizes, strict=True)) | {
            "KX": self.kx,
            "KY": self.ky,
            "AVERAGE": average,
            "COUNT_PADDING": self.count_padding,
            "BY_MAGNITUDE": by_magnitude,
            "STOCHASTIC": stochastic,
        }
        return Program(device, "pooling", defines, dtype)

    def plan_pooling(self, program: Program, kernel: str, *arguments: Any) -> Launch:
        groups = program.groups_for(int(np.prod(self.pooled_shape)), cost=self.kx * self.ky)
        return program.plan(kernel, *arguments, groups=groups)

    def plan_spreading(
        self,
        device: KernelDevice,
        pooled: Array,
        winners: Array | None,
        images: Array,
        factors: tuple[float, float] = (1, 0),
    ) -> Launch:
        """images = alpha * the spread values + beta * images. Without winners, it is even."""
        program = self.program(device, images.dtype, average=winners is None)
        groups = program.groups_for(images.size)
        return program.plan("unpool", pooled, winners, images, *factors, groups=groups)
