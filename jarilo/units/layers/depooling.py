"""Depooling: from a pooling's windows back to an image."""

from __future__ import annotations

from jarilo.devices import Array, Shape
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.graph import Workflow
from jarilo.ops import Epilogue
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer
from jarilo.units.layers.pooling import ChoosingPooling
from jarilo.units.layers.windows import WINDOW_ATTRS, Windows

_FROM_POOLING = ("input_offset", *WINDOW_ATTRS)


class Depooling(Layer):
    """Adds each value to the pixel that won its window in a pooling. All other pixels are zero.

    Call it with its input and that pooling, or with the pooling alone if it is the input too.
    """

    input_offset: Array
    output_shape_source: Array

    def __init__(self, workflow: Workflow | None, *, name: str | None = None) -> None:
        super().__init__(workflow, name=name)
        self.demand("output_shape_source", *_FROM_POOLING)

    def tie(self, pooling: Layer) -> Depooling:
        """Take the windows and the winners of `pooling`, and restore the shape of its input."""
        if not isinstance(pooling, ChoosingPooling):
            raise JariloTypeError(
                f"{self.label} undoes a max or a stochastic pooling, but was given {pooling!r}"
            )
        return self.link_attrs(pooling, *_FROM_POOLING, ("output_shape_source", "input"))

    def link_inputs(self, sources: tuple[Layer, ...]) -> None:
        if len(sources) not in (1, 2):
            raise GraphError(f"it takes an input and a pooling, not {len(sources)} layers")
        self.tie(sources[-1]).link_attrs(sources[0], ("input", "output"))

    def windows(self) -> Windows:
        return Windows.of(self, self.require_array("output_shape_source"))

    def output_shape(self) -> Shape:
        if (pooled := self.windows().pooled_shape) != self.input.shape:
            raise JariloValueError(
                f"its input must have the shape of the pooling's output, {pooled}, "
                f"not {self.input.shape}"
            )
        return self.output_shape_source.shape

    def numpy_run(self) -> None:
        self.output.assign(self.windows().spread_to(self.input_offset.mem, self.input.mem))

    def kernel_init(self) -> None:
        arrays = self.input, self.input_offset, self.output
        self.launches = [self.windows().plan_spreading(self.kernel_device, *arrays, Epilogue())]


class GDDepooling(GradientUnit, of=Depooling):
    from_forward = (*GradientUnit.from_forward, *_FROM_POOLING)
    input_offset: Array

    def declare(self) -> None:
        super().declare()
        self.demand(*_FROM_POOLING)

    def err_input_for(self, source: int) -> Array | None:
        return None if source else self.err_input  # The pooling only lends its winners.

    def prepare(self) -> None:
        self._check_input()
        self._windows = Windows.of(self, self.require_array("err_output", like=self.input))
        if (forward := self.match_forward(*WINDOW_ATTRS)) is not None and forward.output:
            self.check_err_output(forward.output.shape)
        if self._windows.pooled_shape != self.input.shape:
            raise JariloValueError(
                f"an err_output of shape {self.err_output.shape} belongs to an input of "
                f"{self._windows.pooled_shape}, not {self.input.shape}"
            )
        self.check_indices("input_offset", self.input.shape)
        self.allocate_err_input()

    def numpy_run(self) -> None:
        if self.need_err_input:
            self.blend_err_input(self.err_output.mem.ravel()[self.input_offset.mem])

    def kernel_init(self) -> None:
        if self.need_err_input:
            program = self._windows.program(self.kernel_device, self.input.dtype)
            arrays = self.err_output, self.input_offset, self.err_input
            factors = self.err_input_alpha, self.err_input_beta
            self.launches = [self._windows.plan_pooling(program, "pick", *arrays, *factors)]
