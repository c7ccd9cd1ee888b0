"""Veles' autoencoder, from its list of layers: Conv, stochastic pooling, depooling, tied Deconv."""

from typing import Any

from jarilo import StandardWorkflow
from jarilo.data import fashion_mnist

LAYERS: list[dict[str, Any]] = [
    {
        "type": "conv",
        "->": {"n_kernels": 5, "kx": 5, "ky": 5, "padding": (4, 4, 4, 4)},
        "include_bias": False,
    },
    {"type": "stochastic_abs_pooling", "->": {"kx": 3, "ky": 3, "sliding": (2, 2)}},
    {"type": "depooling"},
    {"type": "deconv"},
]


def workflow(data: str | None = None) -> StandardWorkflow:
    return StandardWorkflow(
        input_shape=(28, 28, 1),
        layers=LAYERS,
        loss_function="mse",
        data=fashion_mnist(data).without_targets(),
        normalization="standard",
        epochs=1,
        lr={"sgd": 0.002, "adamw": 0.01},
    )
