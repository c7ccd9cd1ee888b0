"""Several branches side by side."""

import math

import numpy as np

from jarilo import validation
from jarilo.devices import Array, KernelDevice, Launch, Program, Shape
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.units.layers.join import Join, JoinGradient, listed

_MAX_AXES = 64


class Concat(Join):
    """Joins `inputs` along `axis`, by default the channels. The batch is axis 0."""

    compiled_in = (*Join.compiled_in, "axis")

    def __init__(
        self, workflow: Workflow | None, *, axis: int = -1, name: str | None = None
    ) -> None:
        super().__init__(workflow, name=name)
        self.axis = validation.integer("axis", axis, least=-_MAX_AXES, most=_MAX_AXES)

    def output_shape(self) -> Shape:
        return _joined_shape(self.inputs, self.axis)

    def numpy_run(self) -> None:
        self.output.assign(np.concatenate([array.mem for array in self.inputs], self.axis))

    def kernel_init(self) -> None:
        self.launches = _plan(
            self.kernel_device, "put_columns", self.inputs, self.output, self.axis
        )


class GDConcat(JoinGradient, of=Concat):
    from_forward = (*JoinGradient.from_forward, "axis")
    compiled_in = (*JoinGradient.compiled_in, "axis")

    def declare(self) -> None:
        super().declare()
        self.axis = -1

    def output_shape(self) -> Shape:
        self.match_forward("axis")
        return _joined_shape(self.inputs, self.axis)

    def numpy_run(self) -> None:
        if self.need_err_input:
            ends = np.cumsum([array.shape[self.axis] for array in self.inputs[:-1]])
            parts = np.split(self.err_output.mem, ends, self.axis)
            for err_input, part in zip(self.err_inputs, parts, strict=True):
                err_input.assign(part)

    def kernel_init(self) -> None:
        if self.need_err_input:
            arrays = self.err_inputs, self.err_output
            self.launches = _plan(self.kernel_device, "take_columns", *arrays, self.axis)


def _joined_shape(inputs: list[Array], axis: int) -> Shape:
    shape = inputs[0].shape
    if not 0 < abs(validation.integer("axis", axis, least=-_MAX_AXES)) < len(shape):
        raise JariloValueError(f"axis {axis} is not within the samples of an input of {shape}")
    place = axis % len(shape)
    others = {(len(x.shape), x.shape[:place], x.shape[place + 1 :], x.dtype) for x in inputs}
    if len(others) > 1:
        raise JariloValueError(
            f"its inputs may differ only along axis {axis}, but they are {listed(inputs)}"
        )
    return *shape[:place], sum(array.shape[place] for array in inputs), *shape[place + 1 :]


def _plan(
    device: KernelDevice, kernel: str, parts: list[Array], whole: Array, axis: int
) -> list[Launch]:
    """As matrices whose columns begin at `axis`, each part is some columns of the whole."""
    program, rows = Program(device, "branches", dtype=whole.dtype), math.prod(whole.shape[:axis])
    launches: list[Launch] = []
    first = 0
    for part in parts:
        arguments = part, whole, rows, part.size // rows, first, whole.size // rows
        launches.append(program.plan(kernel, *arguments, groups=program.groups_for(part.size)))
        first += part.size // rows
    return launches
