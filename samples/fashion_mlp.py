"""Three dense layers that classify Fashion-MNIST."""

from jarilo import StandardWorkflow
from jarilo.data import fashion_mnist
from jarilo.units import All2All


def workflow(data: str | None = None) -> StandardWorkflow:
    wf = StandardWorkflow(
        input_shape=(28, 28, 1),
        data=fashion_mnist(data),
        epochs=5,
        lr={"adamw": 0.002, "sgd": 0.05},
        weights_decay={"lans": 0.01, "lamb": 0.01, "adamw": 0.01, "muon": 0.01, "sgd": 0.0001},
    )
    x = All2All(wf, outputs=512, activation="relu")(wf.input)
    x = All2All(wf, outputs=256, activation="relu")(x)
    All2All(wf, outputs=10)(x)
    return wf
