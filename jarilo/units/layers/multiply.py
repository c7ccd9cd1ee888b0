"""The product of two branches, value by value."""

from jarilo.devices import Array, Launch, Program, Shape
from jarilo.errors import GraphError
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.join import Join, JoinGradient, Joining


class _Multiplying(Joining):
    def output_shape(self) -> Shape:
        if len(self.inputs) != 2:
            raise GraphError(f"it takes two inputs, not {len(self.inputs)}")
        return super().output_shape()

    def _plan(self, kernel: str, *arrays: Array) -> list[Launch]:
        program, size = Program(self.kernel_device, "branches", {}, arrays[0].dtype), arrays[0].size
        return [program.plan(kernel, *arrays, size, groups=program.groups_for(size))]


class Multiply(_Multiplying, Join, saved_as="Multiply", fuses=Fuses.MEMORY):
    """output = the product of `inputs`, a list of two Arrays of one shape."""

    def numpy_run(self) -> None:
        self.output.assign(self.inputs[0].mem * self.inputs[1].mem)

    def kernel_init(self) -> None:
        self.launches = self._plan("multiply", *self.inputs, self.output)


class GDMultiply(_Multiplying, JoinGradient, of=Multiply, fuses=Fuses.MEMORY):
    def numpy_run(self) -> None:
        if self.need_err_input:
            for err_input, other in zip(self.err_inputs, reversed(self.inputs), strict=True):
                err_input.assign(self.err_output.mem * other.mem)

    def kernel_init(self) -> None:
        if self.need_err_input:
            arrays = self.err_output, *self.inputs, *self.err_inputs
            self.launches = self._plan("multiply_back", *arrays)
