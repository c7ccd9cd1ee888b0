"""Cutting the edges off images."""

import numpy as np

from jarilo import validation
from jarilo.devices import Array, Program, Shape
from jarilo.errors import JariloValueError
from jarilo.units.layers.declarations import setting
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer
from jarilo.units.layers.net_unit import NetUnit, image_shape


class _Cutting(NetUnit):
    padding: tuple[int, ...] = setting(validation.integers, count=4, least=0)

    def output_shape(self) -> Shape:
        batch, height, width, channels = image_shape("the input", self.input)
        left, top, right, bottom = self.checked("padding")
        if left + right >= width or top + bottom >= height:
            raise JariloValueError(
                f"padding {self.padding} leaves nothing of images that are {width} wide and "
                f"{height} high"
            )
        return batch, height - top - bottom, width - left - right, channels

    def _plan(self, sign: int, source: Array, target: Array, *factors: float) -> None:
        program = Program(self.kernel_device, "branches", dtype=target.dtype)
        (left, top, _, _), (batch, *_, channels) = self.checked("padding"), target.shape
        sizes = (size for x in (source, target) for size in (x.shape[1], x.shape[2] * channels))
        arguments = source, target, batch, *sizes, sign * top, sign * left * channels, *factors
        groups = program.groups_for(target.size)
        self.launches = [program.plan("reframe", *arguments, groups=groups)]


class Cutter(_Cutting, Layer, saved_as="Cutter", fuses=Fuses.MEMORY):
    """Takes `padding`, as (left, top, right, bottom) pixels, off each image."""

    def numpy_run(self) -> None:
        (left, top, _, _), (_, height, width, _) = self.checked("padding"), self.output.shape
        self.output.assign(self.input.mem[:, top : top + height, left : left + width])

    def kernel_init(self) -> None:
        self._plan(1, self.input, self.output, 1, 0)


class GDCutter(_Cutting, GradientUnit, of=Cutter, fuses=Fuses.MEMORY):
    def numpy_run(self) -> None:
        if self.need_err_input:
            left, top, right, bottom = self.checked("padding")
            edges = (0, 0), (top, bottom), (left, right), (0, 0)
            self.blend_err_input(np.pad(self.err_output.mem, edges))

    def kernel_init(self) -> None:
        if self.need_err_input:
            self._plan(-1, self.err_output, *self.blend_arguments())
