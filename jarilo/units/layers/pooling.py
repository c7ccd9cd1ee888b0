"""Pooling: one value of each window, or their mean."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.graph import Workflow
from jarilo.ops import Epilogue
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer, array_in, image_shape
from jarilo.units.layers.windows import WINDOW_ATTRS, Windows, checked_window_setting


class Pooling(Layer):
    """`sliding` is (x, y), by default (kx, ky), and `padding` is (left, top, right, bottom).

    With `ceil_mode`, as in Veles, a last window that overhangs is kept, and cut off.
    """

    compiled_in = (*Layer.compiled_in, *WINDOW_ATTRS)

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        kx: int,
        ky: int,
        sliding: int | tuple[int, ...] | None = None,
        padding: int | tuple[int, ...] = 0,
        ceil_mode: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, name=name)
        self.kx, self.ky = validation.integer("kx", kx), validation.integer("ky", ky)
        self.sliding = validation.integers("sliding", (kx, ky) if sliding is None else sliding, 2)
        self.padding = validation.integers("padding", padding, 4, least=0)
        self.ceil_mode = validation.switch("ceil_mode", ceil_mode)

    def windows(self) -> Windows:
        return Windows.of(self, self.input)

    def output_shape(self) -> Shape:
        return self.windows().pooled_shape


class ChoosingPooling(Pooling):
    """Takes one value of each window. `input_offset` gets its flat index in the input."""

    compiled_in = (*Pooling.compiled_in, "input_offset")
    numpy_helpers: ClassVar[tuple[str, ...]] = ("choose",)
    by_magnitude = False

    def __init__(self, workflow: Workflow | None, **settings: Any) -> None:
        super().__init__(workflow, **settings)
        self.input_offset = Array()

    def choose(self, windows: Windows, merits: NDArray[Any]) -> NDArray[Any]:
        """For images of merits, the flat index of each window's winner."""
        raise NotImplementedError

    def prepare(self) -> None:
        super().prepare()
        array_in(self, "input_offset").allocate(self.output.shape, np.int32)

    def numpy_init(self) -> None:
        self._windows = self.windows()

    def numpy_run(self) -> None:
        values = self.input.mem
        winners = self.choose(self._windows, np.abs(values) if self.by_magnitude else values)
        self.input_offset.assign(winners.reshape(self.output.shape))
        self.output.assign(values.take(self.input_offset.mem))


class MaxPooling(ChoosingPooling):
    """The largest value in each window."""

    def choose(self, windows: Windows, merits: NDArray[Any]) -> NDArray[Any]:
        return windows.largest(merits)

    def kernel_init(self) -> None:
        windows, arrays = self.windows(), (self.input, self.output, self.input_offset)
        device, dtype = self.kernel_device, self.input.dtype
        program = windows.program(device, dtype, by_magnitude=self.by_magnitude)
        self.launches = [windows.plan_pooling(program, "pool", *arrays)]


class MaxAbsPooling(MaxPooling):
    """The value of the largest magnitude in each window, with its sign."""

    by_magnitude = True


class _Averaging(Layer):
    def windows(self) -> Windows:
        raise NotImplementedError

    def numpy_run(self) -> None:
        self.output.assign(self.windows().average(self.input.mem).reshape(self.output.shape))

    def kernel_init(self) -> None:
        windows = self.windows()
        program = windows.program(self.kernel_device, self.input.dtype, average=True)
        self.launches = [windows.plan_pooling(program, "pool", self.input, self.output, None)]


class AvgPooling(Pooling, _Averaging):
    """The mean of the part of each window inside the image, or with `count_padding` its padding."""

    compiled_in = (*Pooling.compiled_in, "count_padding")

    def __init__(
        self, workflow: Workflow | None, *, count_padding: bool = False, **settings: Any
    ) -> None:
        super().__init__(workflow, **settings)
        self.count_padding = validation.switch("count_padding", count_padding)

    def windows(self) -> Windows:
        counts = validation.switch("count_padding", self.count_padding)
        return Windows.of(self, self.input, count_padding=counts)


class GlobalAvgPooling(_Averaging):
    """The mean of each channel: from (batch, height, width, channels) to (batch, channels)."""

    def windows(self) -> Windows:
        return _whole_images(self.input)

    def output_shape(self) -> Shape:
        return self.windows().pooled_shape[::3]


class _Spreading(GradientUnit):
    """Hands each window's error to its winner, or shares it out evenly."""

    takes_ending = True

    def windows(self) -> Windows:
        raise NotImplementedError

    def pooled_shape(self) -> Shape:
        return self.windows().pooled_shape

    def winners(self) -> Array | None:
        return None

    def prepare(self) -> None:
        self._check_input()
        self.check_err_output(self.pooled_shape())
        self.allocate_err_input()

    def numpy_run(self) -> None:
        if self.need_err_input:
            windows, winners, errors = self.windows(), self.winners(), self.err_output.mem
            if winners is None:
                self.blend_err_input(windows.spread_evenly(errors))
            else:
                self.blend_err_input(windows.spread_to(winners.mem, errors))

    def kernel_init(self) -> None:
        if not self.need_err_input:
            return
        out, pooled_gate = self.err_input, False
        epilogue = Epilogue(alpha=self.err_input_alpha, beta=self.err_input_beta)
        if (ending := self.fused_ending) is not None:
            # Only winners get an error, and the output has their values in less memory.
            is_gate_alone = ending.addend is None and ending.gate is self.input
            if pooled_gate := is_gate_alone and self.winners() is not None:
                ending = replace(ending, gate=self.output)
            out, epilogue = ending.out, ending.after(epilogue)
        arguments = self.kernel_device, self.err_output, self.winners(), out, epilogue
        self.launches = [self.windows().plan_spreading(*arguments, pooled_gate=pooled_gate)]


class _GDPooling(_Spreading):
    from_forward: ClassVar[tuple[str, ...]] = ("input", *WINDOW_ATTRS)
    must_match: ClassVar[tuple[str, ...]] = WINDOW_ATTRS
    compiled_in = (*GradientUnit.compiled_in, *WINDOW_ATTRS)

    def __init__(
        self,
        workflow: Workflow | None,
        forward: Layer | None = None,
        *,
        kx: int | None = None,
        ky: int | None = None,
        sliding: int | tuple[int, ...] | None = None,
        padding: int | tuple[int, ...] | None = None,
        ceil_mode: bool | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(workflow, forward, **settings)
        given = dict(zip(WINDOW_ATTRS, (kx, ky, sliding, padding, ceil_mode), strict=True))
        self.take_given(checked_window_setting, **given)
        if forward is None and sliding is None and kx and ky:
            self.take_given(checked_window_setting, sliding=(kx, ky))

    def declare(self) -> None:
        super().declare()
        self.padding, self.ceil_mode = (0, 0, 0, 0), True
        self.demand(*WINDOW_ATTRS)

    def windows(self) -> Windows:
        return Windows.of(self, self.input)

    def prepare(self) -> None:
        self.match_forward(*self.must_match)
        super().prepare()


class GDMaxPooling(_GDPooling, of=ChoosingPooling):
    """It serves every pooling that has an `input_offset`."""

    from_forward = (*_GDPooling.from_forward, "output", "input_offset")
    input_offset: Array

    def declare(self) -> None:
        super().declare()
        self.demand("input_offset")

    def winners(self) -> Array:
        return self.input_offset

    def prepare(self) -> None:
        super().prepare()
        self.check_indices("input_offset", self.pooled_shape())


class GDAvgPooling(_GDPooling, of=AvgPooling):
    from_forward = (*_GDPooling.from_forward, "count_padding")
    must_match = (*_GDPooling.must_match, "count_padding")
    compiled_in = (*_GDPooling.compiled_in, "count_padding")

    def declare(self) -> None:
        super().declare()
        self.count_padding = False

    def windows(self) -> Windows:
        counts = validation.switch("count_padding", self.count_padding)
        return Windows.of(self, self.input, count_padding=counts)


class GDGlobalAvgPooling(_Spreading, of=GlobalAvgPooling):
    def windows(self) -> Windows:
        return _whole_images(self.input)

    def pooled_shape(self) -> Shape:
        return super().pooled_shape()[::3]


def _whole_images(images: Array) -> Windows:
    _, height, width, _ = image_shape("the input", images)
    return Windows(images.shape, width, height, (width, height))
