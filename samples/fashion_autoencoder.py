"""Two convolutions shrink a Fashion-MNIST picture, and two deconvolutions restore it."""

from typing import Any

from jarilo import StandardWorkflow
from jarilo.data import fashion_mnist
from jarilo.units import Conv, Deconv


def workflow(data: str | None = None) -> StandardWorkflow:
    wf = StandardWorkflow(
        input_shape=(28, 28, 1),
        data=fashion_mnist(data).without_targets(),
        epochs=2,
        lr={"adamw": 0.015, "sgd": 0.0002},
    )
    halving: dict[str, Any] = {"kx": 4, "ky": 4, "sliding": 2, "padding": 1}
    x = Conv(wf, n_kernels=32, **halving, activation="relu")(wf.input)
    x = Conv(wf, n_kernels=64, **halving, activation="relu")(x)
    x = Deconv(wf, n_channels=32, **halving, average=False, activation="relu")(x)
    Deconv(wf, n_channels=1, **halving, average=False)(x)
    return wf
