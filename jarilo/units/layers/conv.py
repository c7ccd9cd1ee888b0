"""Convolution, and what it shares with its transpose."""

from typing import Any, ClassVar, TypeVar

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import JariloValueError
from jarilo.graph import Unit, Workflow
from jarilo.ops import (
    Epilogue,
    Forward,
    Geometry,
    InputGradient,
    Product,
    WeightGradient,
)
from jarilo.units.layers.layer import Layer, image_shape
from jarilo.units.layers.weighted import WeightedLayer
from jarilo.units.layers.weighted_gradient import WeightedGradient

AnyConvolutional = TypeVar("AnyConvolutional", bound="Convolutional")

CONV_ATTRS = ("n_kernels", "kx", "ky", "padding", "sliding")
# Conv alone has these. For a Deconv they are always so.
PLAIN_TAPS = {"groups": 1, "dilation": (1, 1)}


class Convolutional(Unit):
    """The attributes that Conv, Deconv and their gradient units have in common.

    `padding` is (left, top, right, bottom) and `sliding` is (x, y); one number stands for all.
    """

    n_kernels: Any
    kx: Any
    ky: Any
    padding: Any
    sliding: Any
    weights_transposed: bool
    geometry_attrs: ClassVar[tuple[str, ...]] = CONV_ATTRS

    def link_conv_attrs(self: AnyConvolutional, other: Unit) -> AnyConvolutional:
        """Take the geometry and the weights' layout from `other`."""
        names = [*CONV_ATTRS, "weights_transposed"]
        for name, plain in PLAIN_TAPS.items():
            if name in self.geometry_attrs and hasattr(other, name):
                names.append(name)
            elif checked_setting(name, value := getattr(other, name, plain)) != plain:
                raise JariloValueError(
                    f"{self.label} has no {name}, so it cannot follow {other.label}'s of {value}"
                )
        return self.link_attrs(other, *names)

    def geometry_for(self, image: Shape, **replaced: Any) -> Geometry:
        own = {name: getattr(self, name) for name in self.geometry_attrs}
        settings = checked_geometry(**own | replaced)
        transposed = validation.switch("weights_transposed", self.weights_transposed)
        geometry = Geometry(image, **settings, weights_transposed=transposed)
        if min(geometry.code_shape) < 1:
            dilated = "" if geometry.dilation == (1, 1) else f", dilation={geometry.dilation}"
            raise JariloValueError(
                f"a kernel of kx={self.kx}, ky={self.ky}{dilated} does not fit images that are "
                f"{image[2]} wide and {image[1]} high, with padding {geometry.padding}"
            )
        return geometry


def checked_setting(name: str, value: Any) -> Any:
    """A setting of the geometry in its full form."""
    if name == "padding":
        return validation.integers(name, value, 4, least=0)
    if name in ("sliding", "dilation"):
        return validation.integers(name, value, 2)
    return validation.integer(name, value)


def checked_geometry(**settings: Any) -> dict[str, Any]:
    """The given settings in their full form. Those that are None are left so."""
    return {
        name: None if value is None else checked_setting(name, value)
        for name, value in settings.items()
    }


class Conv(Convolutional, WeightedLayer):
    """Slides `n_kernels` kernels of `kx` by `ky` over images of (height, width, channels).

    `weights` is (n_kernels, ky * kx * channels / groups). Kernels are not flipped. Channels and
    kernels are cut into `groups` runs that do not meet, and taps lie `dilation`, as (x, y), apart.
    """

    geometry_attrs = (*CONV_ATTRS, *PLAIN_TAPS)
    compiled_in = (*WeightedLayer.compiled_in, *geometry_attrs)

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        n_kernels: int | None = None,
        kx: int | None = None,
        ky: int | None = None,
        padding: int | tuple[int, ...] = 0,
        sliding: int | tuple[int, ...] = 1,
        groups: int = 1,
        dilation: int | tuple[int, ...] = 1,
        **settings: Any,
    ) -> None:
        super().__init__(workflow, **settings)
        given = checked_geometry(
            n_kernels=n_kernels, kx=kx, ky=ky, padding=padding, sliding=sliding
        )
        vars(self).update(given)
        self.groups = checked_setting("groups", groups)
        self.dilation = checked_setting("dilation", dilation)
        self.demand(*CONV_ATTRS)

    def geometry(self) -> Geometry:
        return self.geometry_for(image_shape("the input", self.input))

    def output_shape(self) -> Shape:
        return self.geometry().code_shape

    def weights_shape(self) -> Shape:
        return self.geometry().weights_shape

    def product(self) -> Product:
        return Forward(self.input, self.weights, self.output, self.epilogue(), self.geometry())


class ConvolutionalGradient(Convolutional, WeightedGradient):
    """The geometry is the `forward` layer's, or is given or linked. If both, they must agree."""

    from_forward: ClassVar[tuple[str, ...]] = (*WeightedGradient.from_forward, *CONV_ATTRS)
    must_match: ClassVar[tuple[str, ...]] = (*WeightedGradient.must_match, *CONV_ATTRS)
    compiled_in = (*WeightedGradient.compiled_in, *CONV_ATTRS)

    def __init__(
        self,
        workflow: Workflow | None,
        forward: Layer | None = None,
        *,
        n_kernels: int | None = None,
        kx: int | None = None,
        ky: int | None = None,
        padding: int | tuple[int, ...] | None = None,
        sliding: int | tuple[int, ...] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(workflow, forward, **settings)
        self.take_given(
            checked_setting, n_kernels=n_kernels, kx=kx, ky=ky, padding=padding, sliding=sliding
        )
        if forward is None and kx is not None:  # The geometry is given, so Conv's defaults hold.
            self.padding, self.sliding = self.padding or (0, 0, 0, 0), self.sliding or (1, 1)

    def declare(self) -> None:
        super().declare()
        self.demand(*CONV_ATTRS)


class GDConv(ConvolutionalGradient, of=Conv):
    geometry_attrs = Conv.geometry_attrs
    from_forward = (*ConvolutionalGradient.from_forward, *PLAIN_TAPS)
    must_match = (*ConvolutionalGradient.must_match, *PLAIN_TAPS)
    compiled_in = (*ConvolutionalGradient.compiled_in, *PLAIN_TAPS)

    def __init__(
        self,
        workflow: Workflow | None,
        forward: Layer | None = None,
        *,
        groups: int | None = None,
        dilation: int | tuple[int, ...] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(workflow, forward, **settings)
        self.take_given(checked_setting, groups=groups, dilation=dilation)

    def declare(self) -> None:
        super().declare()
        vars(self).update(PLAIN_TAPS)

    def geometry(self) -> Geometry:
        return self.geometry_for(image_shape("the input", self.input))

    def shapes(self) -> tuple[Shape, Shape]:
        return self.geometry().code_shape, self.geometry().weights_shape

    def input_product(self, delta: Array, epilogue: Epilogue) -> Product:
        return InputGradient(delta, self.weights, self.err_input, epilogue, self.geometry())

    def weights_product(self, delta: Array) -> Product:
        return WeightGradient(self.input, delta, self.gradient_weights, Epilogue(), self.geometry())
