"""Windows that slide over images, or along signals, which count as images of one row."""

from typing import Any, ClassVar

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import JariloValueError
from jarilo.units.layers.declarations import setting
from jarilo.units.layers.net_unit import NetUnit, viewed

_SAMPLES = {1: "signals of (length, channels)", 2: "images of (height, width, channels)"}


def checked_padding(name: str, value: Any, count: int) -> tuple[int, ...] | str:
    if not isinstance(value, str):
        return validation.integers(name, value, count, least=0)
    if value != "same":
        raise JariloValueError(f'{name} must be "same", a number or {count} numbers, not {value!r}')
    return value


def as_images(name: str, array: Array, *dimensions: int) -> Shape:
    """Its shape as (batch, height, width, channels). It may have either number of `dimensions`."""
    if len(array.shape) - 2 not in dimensions:
        wanted = " or ".join(_SAMPLES[count] for count in dimensions)
        raise JariloValueError(f"{name} must be {wanted}, not samples of {array.shape[1:]}")
    return array.shape if len(array.shape) == 4 else (array.shape[0], 1, *array.shape[1:])


class Spatial(NetUnit):
    """`padding` is (left, top, right, bottom) and `sliding` is (x, y); one number stands for all.

    With a padding of "same", an axis has a window for each stride that begins in it. The odd pixel
    goes after the image, as in Keras.
    """

    dimensions: ClassVar[int] = 2
    kx: Any = setting(validation.integer, optional=True)
    ky: Any = setting(validation.integer, optional=True)
    padding: Any = setting(checked_padding, 0, optional=True, count=4)

    def image_shape(self, name: str, array: Array) -> Shape:
        return as_images(name, array, self.dimensions)

    def images(self, array: Array) -> Array:
        return viewed(array, self.image_shape("the input", array))

    def own_shape(self, image_shape: Shape) -> Shape:
        return image_shape[0], *image_shape[3 - self.dimensions :]

    def pair(self, name: str) -> tuple[int, ...]:
        """A stride or a dilation as (x, y)."""
        value = self.checked(name) if name in self.declarations else 1
        return (value, 1) if isinstance(value, int) else value

    def edges(self, image_shape: Shape) -> tuple[int, ...]:
        """The padding of such images as (left, top, right, bottom)."""
        if (padding := self.checked("padding")) != "same":
            return padding if self.dimensions == 2 else (padding[0], 0, padding[1], 0)
        axes = image_shape[2:0:-1], (self.kx, self.ky), self.pair("sliding"), self.pair("dilation")
        x, y = (
            int(max((window - 1) * dilation - (size - 1) % stride, 0))
            for size, window, stride, dilation in zip(*axes, strict=True)
        )
        return x // 2, y // 2, x - x // 2, y - y // 2

    def too_large(self, image_shape: Shape, remark: str = "") -> JariloValueError:
        _, height, width, _ = image_shape
        window, samples = f"kx={self.kx}", f"signals of length {width}"
        if self.dimensions == 2:
            window, samples = (
                f"{window}, ky={self.ky}",
                f"images that are {width} wide and {height} high",
            )
        return JariloValueError(
            f"a window of {window}{remark} does not fit {samples}, with padding {self.padding}"
        )


class OnSignals(Spatial):
    """`padding` is (left, right), and `sliding` is one number."""

    dimensions = 1
    ky: Any = setting(validation.integer, 1, most=1)
    padding: Any = setting(checked_padding, 0, optional=True, count=2)
