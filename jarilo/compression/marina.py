"""The eleven types of compressor that were published with MARINA (Gorbunov et al., 2021)."""

import inspect
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo import validation
from jarilo.compression.codec import Codec, as_tree
from jarilo.compression.stage import STAGES
from jarilo.devices import Array, Device
from jarilo.errors import JariloTypeError

__all__ = ["Compressor", "CompressorType"]


class CompressorType(IntEnum):
    IDENTICAL = 1
    LAZY_COMPRESSOR = 2
    RANDK_COMPRESSOR = 3
    NATURAL_COMPRESSOR_FP64 = 4
    NATURAL_COMPRESSOR_FP32 = 5
    STANDARD_DITHERING_FP64 = 6
    STANDARD_DITHERING_FP32 = 7
    NATURAL_DITHERING_FP32 = 8
    NATURAL_DITHERING_FP64 = 9
    TOPK_COMPRESSOR = 10
    ADAPTIVE_RANDOM_COMPRESSOR = 11


_STAGE_NAMES = {
    "IDENTICAL": "identity",
    "LAZY_COMPRESSOR": "bernoulli",
    "RANDK_COMPRESSOR": "randk",
    "NATURAL_COMPRESSOR": "natural",
    "STANDARD_DITHERING": "dither",
    "NATURAL_DITHERING": "natural_dither",
    "TOPK_COMPRESSOR": "topk",
    "ADAPTIVE_RANDOM_COMPRESSOR": "adaptive_random",
}


class Compressor(Codec):
    """The Codec of a type, with its stage's arguments. FP32 and FP64 types convert their input.

    >>> Compressor(CompressorType.TOPK_COMPRESSOR, k=2)([-10.0, 1.0, 2.0, -7.0])
    array([-10.,   0.,   0.,  -7.])
    """

    def __init__(
        self, kind: int = CompressorType.IDENTICAL, device: Device | None = None, **arguments: Any
    ) -> None:
        self.kind = CompressorType(validation.integer("kind", kind, most=len(CompressorType)))
        family, _, self._width = self.kind.name.partition("_FP")
        stage = STAGES[_STAGE_NAMES[family]]
        try:
            inspect.signature(stage).bind(**arguments)
        except TypeError as error:
            takes = ", ".join(inspect.signature(stage).parameters) or "no arguments"
            raise JariloTypeError(f"{self.kind.name} takes {takes}: {error}") from None
        if arguments.get("norm") is not None:
            arguments["norm"] = as_tree(arguments["norm"])
        super().__init__(stage(**arguments), device)

    @property
    def name(self) -> str:
        return super().name + (self._width and f", FP{self._width}")

    def _as_input(self, x: ArrayLike | Array) -> NDArray[Any] | Array:
        values = super()._as_input(x)
        if not self._width or values.dtype == f"float{self._width}":
            return values
        with np.errstate(over="ignore"):  # The message is then void.
            return np.asarray(values).astype(f"float{self._width}")
