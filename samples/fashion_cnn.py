"""Two convolutions and two dense layers that classify Fashion-MNIST."""

from jarilo import StandardWorkflow
from jarilo.data import fashion_mnist
from jarilo.units import All2All, Conv, MaxPooling


def workflow(data: str | None = None) -> StandardWorkflow:
    wf = StandardWorkflow(
        input_shape=(28, 28, 1),
        data=fashion_mnist(data),
        epochs=3,
        lr={"adamw": 0.003, "sgd": 0.05},
        weights_decay={"lans": 0.01, "lamb": 0.01, "adamw": 0.01, "muon": 0.01, "sgd": 0.0001},
    )
    x = Conv(wf, n_kernels=32, kx=3, ky=3, padding=1, activation="relu")(wf.input)
    x = MaxPooling(wf, kx=2, ky=2)(x)
    x = Conv(wf, n_kernels=64, kx=3, ky=3, padding=1, activation="relu")(x)
    x = MaxPooling(wf, kx=2, ky=2)(x)
    x = All2All(wf, outputs=256, activation="relu")(x)
    All2All(wf, outputs=10)(x)
    return wf
