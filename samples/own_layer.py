"""A layer of one's own, with its kernels beside this file. Run the file to check the layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import Array, StandardWorkflow, check_layer, validation
from jarilo.data import fashion_mnist
from jarilo.units import All2All, GradientUnit, Layer, parameter, setting


class Swish(Layer):
    """output = input * sigmoid(beta * input), with a trained beta for each feature."""

    initial_beta: float = setting(validation.number, 1.0)
    beta: Array = parameter(
        "scale", lambda layer: layer.input.shape[1:], fill=lambda layer: layer.initial_beta
    )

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
    beta: Array  # Both come from the layer's declaration.
    gradient_beta: Array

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
