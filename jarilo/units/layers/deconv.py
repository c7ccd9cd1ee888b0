"""Deconvolution: from a convolution's code back to an image."""

from __future__ import annotations

from typing import Any

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.graph import Workflow
from jarilo.graph.unit import arrays_in
from jarilo.ops import (
    Divisor,
    Epilogue,
    Forward,
    Geometry,
    InputGradient,
    Product,
    WeightGradient,
)
from jarilo.units.layers.conv import (
    CONV_ATTRS,
    Conv,
    Convolutional,
    ConvolutionalGradient,
    checked_geometry,
)
from jarilo.units.layers.layer import Layer, array_in, image_shape
from jarilo.units.layers.weighted import WeightedLayer

_SHAPE_ATTRS = ("output_shape_source", "output_sample_shape", "n_channels")


class Deconv(Convolutional, WeightedLayer):
    """The transpose of the Conv with the same settings, so `n_kernels` is the input's channels.

    The output has the shape of `output_shape_source` (an Array), or else `output_sample_shape`, or
    else it is the smallest image of `n_channels` that gives the input's size.

    With `average`, as in Veles, each value is divided by the number of windows over it. That is one
    constant if the padding is `compute_padding`'s; any other needs `unsafe_padding`, and `hits`
    then holds the counts. Without a `padding`, it takes the safe one if that fits, and else none.
    """

    compiled_in = (*WeightedLayer.compiled_in, *CONV_ATTRS, *_SHAPE_ATTRS, "average", "hits")

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        kx: int | None = None,
        ky: int | None = None,
        padding: int | tuple[int, ...] | None = None,
        sliding: int | tuple[int, ...] = 1,
        n_kernels: int | None = None,
        n_channels: int | None = None,
        output_sample_shape: Shape | None = None,
        average: bool = True,
        unsafe_padding: bool = False,
        include_bias: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(workflow, include_bias=include_bias, **settings)
        given = checked_geometry(
            n_kernels=n_kernels, kx=kx, ky=ky, padding=padding, sliding=sliding
        )
        vars(self).update(given)
        self.n_channels, self.output_sample_shape = n_channels, output_sample_shape
        self.average, self.unsafe_padding = average, unsafe_padding
        self.output_shape_source: Array | None = None
        self.hits = Array()
        self._inferred: dict[str, Any] = {}
        self._check_own_settings()
        self.demand("kx", "ky", "sliding")

    def tie(self, conv: Conv) -> Deconv:
        """Share the weights and the geometry of `conv`, and restore the shape of its input."""
        if not isinstance(conv, Conv):
            raise JariloTypeError(f"{self.label} can be tied to a Conv, not to {conv!r}")
        return self.link_conv_attrs(conv).link_attrs(
            conv, "weights", ("output_shape_source", "input")
        )

    def empty_inputs(self) -> list[str]:
        # Tied weights are drawn by the layer that owns them.
        awaited = ["output_shape_source", *["weights"] * ("weights" in self.data_links)]
        return super().empty_inputs() + [
            name for name in awaited if not all(arrays_in(getattr(self, name)))
        ]

    def geometry(self) -> Geometry:
        code = image_shape("the input", self.input)
        self._check_own_settings()
        given = checked_geometry(**{name: self._given(name) for name in CONV_ATTRS})
        if given["n_kernels"] is None:
            self._infer("n_kernels", code[3])
        image = self._image_shape(code, given)
        if given["padding"] is None:
            safe = self.geometry_for(image, padding=max(self.kx, self.ky)).safe_padding
            fits = safe and self.geometry_for(image, padding=safe).code_shape == code
            self._infer("padding", safe if fits and self.average else (0, 0, 0, 0))
        geometry = self.geometry_for(image)
        if geometry.code_shape != code:
            raise JariloValueError(
                f"an output of shape {image} needs an input of {geometry.code_shape}, not {code}"
            )
        if self.average and not self.unsafe_padding:
            _safe_divisor(geometry, "pass unsafe_padding=True, or average=False")
        return geometry

    def output_shape(self) -> Shape:
        return self.geometry().image_shape

    def weights_shape(self) -> Shape:
        return self.geometry().weights_shape

    def fan_in(self) -> float:
        slide_x, slide_y = self.geometry().sliding
        return self.n_kernels * max(self.kx / slide_x, 1) * max(self.ky / slide_y, 1)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {
            "output_sample_shape": self.output.shape[1:],
            "n_channels": None,
            "average": bool(self.average),
            "unsafe_padding": bool(self.unsafe_padding),
        }

    def prepare(self) -> None:
        super().prepare()
        geometry = self.geometry()
        if self.average and geometry.padding != geometry.safe_padding:
            array_in(self, "hits").allocate(geometry.image_shape, "int32").assign(geometry.hits())
        else:
            array_in(self, "hits").clear()

    def product(self) -> Product:
        geometry = self.geometry()
        epilogue = self.epilogue(_divisor(geometry, self.average, self.hits))
        return InputGradient(self.input, self.weights, self.output, epilogue, geometry)

    def _check_own_settings(self) -> None:
        validation.switch("average", self.average)
        validation.switch("unsafe_padding", self.unsafe_padding)
        if self.n_channels is not None:
            validation.integer("n_channels", self.n_channels)
        if self.output_sample_shape is not None:
            validation.integers("output_sample_shape", self.output_sample_shape, 3)

    def _infer(self, name: str, value: Any) -> None:
        """Fill a setting in for the gradient unit to link, until the shapes change."""
        if getattr(self, name) != value:
            setattr(self, name, value)
        self._inferred[name] = getattr(self, name)

    def _given(self, name: str) -> Any:
        value = getattr(self, name)
        return None if value is self._inferred.get(name) else value

    def _image_shape(self, code: Shape, given: dict[str, Any]) -> Shape:
        if self.output_shape_source is not None:
            image = image_shape("output_shape_source", self.require_array("output_shape_source"))
        elif self.output_sample_shape is not None:
            image = (
                code[0],
                *validation.integers("output_sample_shape", self.output_sample_shape, 3),
            )
        else:
            left, top, right, bottom = given["padding"] or (0, 0, 0, 0)
            slide_x, slide_y = given["sliding"]
            height = (code[1] - 1) * slide_y + self.ky - top - bottom
            width = (code[2] - 1) * slide_x + self.kx - left - right
            if min(height, width) < 1:
                raise JariloValueError(f"padding {self.padding} leaves nothing of the output")
            channels = self.n_channels or self._channels_of_weights()
            image = (code[0], int(height), int(width), int(channels))
        if self.n_channels not in (None, image[3]):
            raise JariloValueError(
                f"n_channels is {self.n_channels}, but the output has {image[3]}"
            )
        return image

    def _channels_of_weights(self) -> int:
        if not isinstance(self.weights, Array) or not self.weights:
            raise GraphError("give it n_channels, output_sample_shape or output_shape_source")
        return max(self.weights.size // (self.n_kernels * self.kx * self.ky), 1)


class GDDeconv(ConvolutionalGradient, of=Deconv):
    """If `hits` is linked and has values it divides by them, and else as `average` says.

    `unsafe_padding` is taken so that a Deconv's keywords serve here too. It changes nothing.
    """

    from_forward = (*ConvolutionalGradient.from_forward, "average", "hits")
    must_match = (*ConvolutionalGradient.must_match, "average")
    compiled_in = (*ConvolutionalGradient.compiled_in, "average", "hits")

    def __init__(
        self,
        workflow: Workflow | None,
        forward: Layer | None = None,
        *,
        average: bool | None = None,
        unsafe_padding: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(workflow, forward, **settings)
        self.take_given(validation.switch, average=average)
        validation.switch("unsafe_padding", unsafe_padding)

    def declare(self) -> None:
        super().declare()
        self.average, self.hits = True, Array()

    def geometry(self) -> Geometry:
        return self.geometry_for(image_shape("err_output", self.require_array("err_output")))

    def shapes(self) -> tuple[Shape, Shape]:
        geometry = self.geometry()
        if geometry.code_shape != self.input.shape:
            raise JariloValueError(
                f"an err_output of shape {geometry.image_shape} belongs to an input of "
                f"{geometry.code_shape}, not {self.input.shape}"
            )
        if self.hits is not None and array_in(self, "hits"):
            self.check_indices("hits", geometry.image_shape)
        return geometry.image_shape, geometry.weights_shape

    def divisor(self) -> Divisor:
        return _divisor(self.geometry(), validation.switch("average", self.average), self.hits)

    def input_product(self, delta: Array, epilogue: Epilogue) -> Product:
        return Forward(delta, self.weights, self.err_input, epilogue, self.geometry())

    def weights_product(self, delta: Array) -> Product:
        return WeightGradient(delta, self.input, self.gradient_weights, Epilogue(), self.geometry())


def _divisor(geometry: Geometry, average: bool, hits: Array) -> Divisor:
    if hits:
        return Divisor(hits=hits)
    return _safe_divisor(geometry, "link the Deconv's hits") if average else Divisor()


def _safe_divisor(geometry: Geometry, remedy: str) -> Divisor:
    if geometry.padding != geometry.safe_padding:
        if geometry.safe_padding is None:
            cause = "each stride must divide the kernel's size and be at most half of it"
        else:
            cause = f"the padding must be {geometry.safe_padding}, not {geometry.padding}"
        raise JariloValueError(f"to average by a constant, {cause}; otherwise {remedy}")
    slide_x, slide_y = geometry.sliding
    return Divisor((geometry.kx // slide_x) * (geometry.ky // slide_y))
