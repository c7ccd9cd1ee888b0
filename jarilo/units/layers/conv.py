"""Convolution, and what it shares with its transpose."""

from typing import Any, TypeVar

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import JariloValueError
from jarilo.graph import Unit
from jarilo.ops import Epilogue, Forward, Geometry, InputGradient, Product, WeightGradient
from jarilo.units.layers.declarations import setting
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.net_unit import image_shape
from jarilo.units.layers.weighted import Weighted, WeightedLayer
from jarilo.units.layers.weighted_gradient import WeightedGradient

AnyConvolutional = TypeVar("AnyConvolutional", bound="Convolutional")

_CONV_ATTRS = ("n_kernels", "kx", "ky", "padding", "sliding", "weights_transposed")
_TAP_ATTRS = ("groups", "dilation")  # Conv alone has these.


class Convolutional(Weighted):
    """The geometry of Conv, Deconv and their gradient units, which may be linked later.

    `padding` is (left, top, right, bottom) and `sliding` is (x, y); one number stands for all.
    """

    n_kernels: Any = setting(validation.integer, optional=True)
    kx: Any = setting(validation.integer, optional=True)
    ky: Any = setting(validation.integer, optional=True)
    padding: Any = setting(validation.integers, 0, optional=True, count=4, least=0)
    sliding: Any = setting(validation.integers, 1, count=2)

    def link_conv_attrs(self: AnyConvolutional, other: Unit) -> AnyConvolutional:
        """Take the geometry and the weights' layout from `other`."""
        taps = [name for name in _TAP_ATTRS if hasattr(other, name)]
        for name in (name for name in taps if name not in self.declarations):
            if set(validation.integers(name, value := getattr(other, name))) != {1}:
                raise JariloValueError(
                    f"{self.label} has no {name}, so it cannot follow {other.label}'s of {value}"
                )
        return self.link_attrs(other, *_CONV_ATTRS, *(x for x in taps if x in self.declarations))

    def geometry(self) -> Geometry:
        raise NotImplementedError

    def weights_shape(self) -> Shape:
        return self.geometry().weights_shape

    def geometry_for(self, image: Shape, **replaced: Any) -> Geometry:
        names = (name for name in (*_CONV_ATTRS, *_TAP_ATTRS) if name in self.declarations)
        geometry = Geometry(image, **{name: self.checked(name) for name in names} | replaced)
        if min(geometry.code_shape) < 1:
            dilated = "" if geometry.dilation == (1, 1) else f", dilation={geometry.dilation}"
            raise JariloValueError(
                f"a kernel of kx={self.kx}, ky={self.ky}{dilated} does not fit images that are "
                f"{image[2]} wide and {image[1]} high, with padding {geometry.padding}"
            )
        return geometry


class _Convolving(Convolutional):
    groups: int = setting(validation.integer, 1)
    dilation: tuple[int, ...] = setting(validation.integers, 1, count=2)

    def geometry(self) -> Geometry:
        return self.geometry_for(image_shape("the input", self.input))

    def output_shape(self) -> Shape:
        return self.geometry().code_shape


class Conv(
    _Convolving,
    WeightedLayer,
    saved_as="Conv",
    fuses=Fuses.POST_OPS | Fuses.MAX_POOLING | Fuses.FOLDING,
):
    """Slides `n_kernels` kernels of `kx` by `ky` over images of (height, width, channels).

    `weights` is (n_kernels, ky * kx * channels / groups). Kernels are not flipped. Channels and
    kernels are cut into `groups` runs that do not meet, and taps lie `dilation`, as (x, y), apart.
    """

    def product(self) -> Product:
        return Forward(self.input, self.weights, self.output, self.epilogue(), self.geometry())


class GDConv(
    _Convolving,
    WeightedGradient,
    of=Conv,
    fuses=Fuses.POST_OPS | Fuses.DERIVATIVE | Fuses.MAX_POOLING,
):
    def input_product(self, delta: Array, epilogue: Epilogue) -> Product:
        return InputGradient(delta, self.weights, self.err_input, epilogue, self.geometry())

    def weights_product(self, delta: Array) -> Product:
        return WeightGradient(self.input, delta, self.gradient_weights, Epilogue(), self.geometry())
