"""Cutting the edges off images."""

from typing import Any

import numpy as np

from jarilo.devices import Array, KernelDevice, Launch, Program, Shape
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.units.layers.conv import checked_setting
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer, image_shape


class Cutter(Layer):
    """Takes `padding`, as (left, top, right, bottom) pixels, off each image."""

    compiled_in = (*Layer.compiled_in, "padding")

    def __init__(
        self, workflow: Workflow | None, *, padding: int | tuple[int, ...], name: str | None = None
    ) -> None:
        super().__init__(workflow, name=name)
        self.padding = checked_setting("padding", padding)

    def output_shape(self) -> Shape:
        return _cut_shape(self.input, self.padding)

    def numpy_run(self) -> None:
        left, top, _, _ = checked_setting("padding", self.padding)
        _, height, width, _ = self.output.shape
        self.output.assign(self.input.mem[:, top : top + height, left : left + width])

    def kernel_init(self) -> None:
        left, top, _, _ = checked_setting("padding", self.padding)
        self.launches = [_plan(self.kernel_device, self.input, self.output, top, left, 1, 0)]


class GDCutter(GradientUnit, of=Cutter):
    from_forward = (*GradientUnit.from_forward, "padding")
    compiled_in = (*GradientUnit.compiled_in, "padding")
    padding: Any

    def declare(self) -> None:
        super().declare()
        self.demand("padding")

    def prepare(self) -> None:
        self._check_input()
        self.match_forward("padding")
        self.check_err_output(_cut_shape(self.input, self.padding))
        self.allocate_err_input()

    def numpy_run(self) -> None:
        if self.need_err_input:
            left, top, right, bottom = checked_setting("padding", self.padding)
            edges = (0, 0), (top, bottom), (left, right), (0, 0)
            self.blend_err_input(np.pad(self.err_output.mem, edges))

    def kernel_init(self) -> None:
        if self.need_err_input:
            left, top, _, _ = checked_setting("padding", self.padding)
            arrays = self.err_output, self.err_input
            factors = self.err_input_alpha, self.err_input_beta
            self.launches = [_plan(self.kernel_device, *arrays, -top, -left, *factors)]


def _cut_shape(images: Array, padding: Any) -> Shape:
    batch, height, width, channels = image_shape("the input", images)
    left, top, right, bottom = checked_setting("padding", padding)
    if left + right >= width or top + bottom >= height:
        raise JariloValueError(
            f"padding {padding} leaves nothing of images that are {width} wide and {height} high"
        )
    return batch, height - top - bottom, width - left - right, channels


def _plan(
    device: KernelDevice, source: Array, target: Array, top: int, left: int, *factors: float
) -> Launch:
    program, (batch, *_, channels) = Program(device, "branches", dtype=target.dtype), target.shape
    sizes = (size for x in (source, target) for size in (x.shape[1], x.shape[2] * channels))
    arguments = source, target, batch, *sizes, top, left * channels, *factors
    return program.plan("reframe", *arguments, groups=program.groups_for(target.size))
