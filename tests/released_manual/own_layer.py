"""A layer of one's own, with its kernels beside this file. Run the file to check the layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import Array, StandardWorkflow, Workflow, check_layer
from jarilo.data import fashion_mnist
from jarilo.units import All2All, GradientUnit, Layer


class Swish(Layer):
    """output = input * sigmoid(beta * input), with a beta that is learnt for each feature."""

    def __init__(
        self, workflow: Workflow, *, initial_beta: float = 1.0, name: str | None = None
    ) -> None:
        super().__init__(workflow, name=name)
        self.initial_beta, self.beta = initial_beta, Array()

    def output_shape(self) -> tuple[int, ...]:
        return self.input.shape

    def parameter_names(self) -> tuple[str, ...]:
        return ("beta",)

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"beta": self.input.shape[1:]}

    def create_parameters(self) -> None:
        if not self.beta:
            self.beta.assign(np.full(self.input.shape[1:], self.initial_beta, self.input.dtype))

    def numpy_run(self) -> None:
        self.output.assign(self.input.mem * sigmoid(self.beta.mem * self.input.mem))

    def kernel_init(self) -> None:
        self.sources_ = {"own_layer": {}}
        self.build_program({"FEATURES": self.beta.size}, self.input.dtype)
        self.assign_kernel("forward")
        self.set_args(self.input, self.beta, self.output, self.input.size)

    def kernel_run(self) -> None:
        self.execute_kernel(self.input.size)


class GDSwish(GradientUnit, of=Swish):
    from_forward = ("input", "beta")
    beta: Array

    def declare(self) -> None:
        super().declare()
        self.gradient_beta = Array()

    def prepare(self) -> None:
        self.allocate_err_input()
        self.gradient_beta.allocate(self.beta.shape, self.beta.dtype)

    def numpy_run(self) -> None:
        x, beta, error = self.input.mem, self.beta.mem, self.err_output.mem
        gate = sigmoid(beta * x)
        through_gate = error * x * gate * (1 - gate)
        self.gradient_beta.assign((through_gate * x).sum(0))
        if self.need_err_input:
            self.err_input.assign(error * gate + through_gate * beta)

    def kernel_init(self) -> None:
        self.sources_ = {"own_layer": {}}
        self.build_program({"FEATURES": self.beta.size}, self.input.dtype)
        self.assign_kernel("backward")
        results = self.err_input or None, self.gradient_beta
        self.set_args(self.input, self.beta, self.err_output, *results, self.input.size)

    def kernel_run(self) -> None:
        self.execute_kernel(self.beta.size)


def sigmoid(x: NDArray[Any]) -> NDArray[Any]:
    return (1 + np.tanh(x / 2)) / 2


def workflow(data: str | None = None) -> StandardWorkflow:
    wf = StandardWorkflow(input_shape=(28, 28, 1), data=fashion_mnist(data), epochs=2)
    x = All2All(wf, outputs=256)(wf.input)
    x = Swish(wf)(x)
    All2All(wf, outputs=10)(x)
    return wf


if __name__ == "__main__":
    print("Swish passes on:", *check_layer(Swish, (5, 37)), sep="\n  ")
