"""Two inputs and two outputs: from a garment's photo and a table, its kind and its price.

The photos are Fashion-MNIST's. The table and the prices are made up.
"""

import numpy as np

from jarilo import StandardWorkflow
from jarilo.data import Dataset, Split, fashion_mnist
from jarilo.units import All2All, Concat, Conv, MaxPooling

NEW_PRICES = np.array([15, 40, 35, 60, 120, 25, 30, 70, 50, 90])  # of each kind


def with_prices(split: Split, seed: int) -> Split:
    """The price needs both inputs: the photo shows the kind, and the table the age and brand."""
    generator, kinds = np.random.default_rng(seed), np.asarray(split.targets)
    years, is_branded = generator.uniform(0, 10, len(split)), generator.random(len(split)) < 0.3
    prices = NEW_PRICES[kinds] * 0.9**years * (1 + is_branded)
    table = np.column_stack([years, is_branded])
    return Split({"photo": split.inputs, "table": table}, {"kind": kinds, "price": prices})


def workflow(data: str | None = None) -> StandardWorkflow:
    photos = fashion_mnist(data)
    assert photos.test is not None
    wf = StandardWorkflow(
        input_shape={"photo": (28, 28, 1), "table": 2},
        data=Dataset(with_prices(photos.train, 0), test=with_prices(photos.test, 1)),
        loss_weights={"price": 2.0},
        epochs=3,
    )
    x = Conv(wf, n_kernels=16, kx=3, ky=3, padding=1, activation="relu")(wf.inputs["photo"])
    x = All2All(wf, outputs=64, activation="relu", name="seen")(MaxPooling(wf, kx=2, ky=2)(x))
    known = All2All(wf, outputs=16, activation="relu", name="known")(wf.inputs["table"])
    both = All2All(wf, outputs=64, activation="relu", name="both")(Concat(wf)(x, known))
    wf.outputs = {
        "kind": All2All(wf, outputs=10, name="kind")(x),
        "price": All2All(wf, outputs=1, name="price")(both),
    }
    return wf
