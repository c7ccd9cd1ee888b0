"""WeightedLayer: a layer that is one product of its input and its weights."""

import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.ops import Divisor, Epilogue, Product
from jarilo.random import MAX_SEED, Purpose, Stream
from jarilo.units.layers.activated import ActivatedLayer
from jarilo.units.layers.layer import array_in, shaped_array

FILLINGS = ("uniform", "gaussian", "constant")


class WeightedLayer(ActivatedLayer):
    """output = activation(product(input, weights) + bias)

    Weights and a bias that are still empty at `initialize` are drawn from `seed`: uniform within
    plus and minus the `_stddev`, gaussian with that deviation, or constant. By default those that
    are random have the variance 1 / (3 * fan-in).
    """

    compiled_in = (
        *ActivatedLayer.compiled_in,
        *("weights", "bias", "include_bias", "weights_transposed"),
    )
    takes_ending = True

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        activation: str | None = "linear",
        include_bias: bool = True,
        weights_transposed: bool = False,
        weights_filling: str = "uniform",
        weights_stddev: float | None = None,
        bias_filling: str = "uniform",
        bias_stddev: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, activation=activation, name=name)
        self.include_bias, self.weights_transposed = include_bias, weights_transposed
        self.weights_filling, self.weights_stddev = weights_filling, weights_stddev
        self.bias_filling, self.bias_stddev = bias_filling, bias_stddev
        self.weights, self.bias = Array(), Array()
        self.seed = 0
        self.drawn_crc: int | None = None  # tells its own draw from weights that were given
        self._check_settings()

    def weights_shape(self) -> Shape:
        raise NotImplementedError

    def bias_size(self) -> int:
        return self.output_shape()[-1]

    def fan_in(self) -> float:
        """How many inputs reach one output."""
        return self.weights_shape()[0 if self.weights_transposed else 1]

    def product(self) -> Product:
        raise NotImplementedError

    def epilogue(self, divisor: Divisor | None = None) -> Epilogue:
        bias = self.bias if self.include_bias else None
        return Epilogue(divisor or Divisor(), bias, self.activation)

    def parameter_names(self) -> tuple[str, ...]:
        return ("weights", "bias") if self.include_bias else ("weights",)

    def parameter_shapes(self) -> dict[str, Shape]:
        shapes = self.weights_shape(), (self.bias_size(),)
        return dict(zip(self.parameter_names(), shapes, strict=False))

    def create_parameters(self) -> None:
        self._check_settings()
        if not self.include_bias and self.bias is not None and array_in(self, "bias"):
            raise JariloValueError("it has a bias that it would not use: set include_bias")
        for index, (name, shape) in enumerate(self.parameter_shapes().items()):
            if not (array := array_in(self, name)):
                array.assign(self._draw(name, index, shape).astype(self.output.dtype))
                if name == "weights":
                    self.drawn_crc = self.weights_crc()
            shaped_array(self, name, shape, like=self.output)

    def weights_crc(self) -> int:
        """The same in either type."""
        with np.errstate(over="ignore"):
            return zlib.crc32(self.weights.numpy().astype(np.float32, copy=False).tobytes())

    def numpy_init(self) -> None:
        self._product = self.product()

    def numpy_run(self) -> None:
        self._product.compute()

    def kernel_init(self) -> None:
        self.launches = self.ended(self.product()).plan(self.kernel_device)

    def _check_settings(self) -> None:
        for name in ("include_bias", "weights_transposed"):
            if getattr(self, name) is not (checked := validation.switch(name, getattr(self, name))):
                setattr(self, name, checked)
        for part in ("weights", "bias"):
            filling = validation.choice(
                f"{part}_filling", getattr(self, f"{part}_filling"), FILLINGS
            )
            if (spread := getattr(self, name := f"{part}_stddev")) is not None:
                least = None if filling == "constant" else 0
                setattr(self, name, validation.number(name, spread, least=least))

    def _draw(self, name: str, index: int, shape: Shape) -> NDArray[Any]:
        filling, spread = getattr(self, f"{name}_filling"), getattr(self, f"{name}_stddev")
        if spread is None:
            spread = self.weights_stddev
        if spread is None:
            spread = 1 / math.sqrt(self.fan_in() * (3 if filling == "gaussian" else 1))
        if filling == "constant":
            return np.full(shape, spread)
        seed = validation.integer("seed", self.seed, least=0, most=MAX_SEED)
        stream = Stream(seed, Purpose.WEIGHTS, index, self._place_among_weighted())
        count = math.prod(shape)
        values = stream.normal(count) if filling == "gaussian" else 2.0 * stream.uniform(count) - 1
        values = spread * values.astype(np.float64)
        # Drawn kernel by kernel, so that the layout does not change the net.
        transposed = self.weights_transposed and name == "weights"
        return values.reshape(shape[::-1]).T if transposed else values.reshape(shape)

    def _place_among_weighted(self) -> int:
        """Unlike `place`, it stays when a layer without weights joins the net."""
        return 0 if self.workflow is None else self.root.units_of(WeightedLayer).index(self)
