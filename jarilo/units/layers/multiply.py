"""The product of two branches, value by value."""

from jarilo.devices import Array, KernelDevice, Launch, Program, Shape
from jarilo.errors import GraphError
from jarilo.units.layers.join import Join, JoinGradient, common_shape


class Multiply(Join):
    """output = the product of `inputs`, a list of two Arrays of one shape."""

    def output_shape(self) -> Shape:
        return _shape_of_pair(self.inputs)

    def numpy_run(self) -> None:
        self.output.assign(self.inputs[0].mem * self.inputs[1].mem)

    def kernel_init(self) -> None:
        self.launches = [_plan(self.kernel_device, "multiply", *self.inputs, self.output)]


class GDMultiply(JoinGradient, of=Multiply):
    def output_shape(self) -> Shape:
        return _shape_of_pair(self.inputs)

    def numpy_run(self) -> None:
        if self.need_err_input:
            for err_input, other in zip(self.err_inputs, reversed(self.inputs), strict=True):
                err_input.assign(self.err_output.mem * other.mem)

    def kernel_init(self) -> None:
        if self.need_err_input:
            arrays = self.err_output, *self.inputs, *self.err_inputs
            self.launches = [_plan(self.kernel_device, "multiply_back", *arrays)]


def _shape_of_pair(inputs: list[Array]) -> Shape:
    if len(inputs) != 2:
        raise GraphError(f"it takes two inputs, not {len(inputs)}")
    return common_shape(inputs)


def _plan(device: KernelDevice, kernel: str, *arrays: Array) -> Launch:
    program, size = Program(device, "branches", dtype=arrays[0].dtype), arrays[0].size
    return program.plan(kernel, *arrays, size, groups=program.groups_for(size))
