"""A new head on a model of Fashion-MNIST, which learns other classes from few samples.

jarilo train fashion_cnn --out runs/cnn
jarilo train new_head --set model=runs/cnn
"""

import numpy as np

from jarilo import JariloError, StandardWorkflow, load
from jarilo.data import Dataset, Split, fashion_mnist
from jarilo.units import All2All

SHELVES = np.array(["top", "legs", "top", "top", "top", "shoe", "top", "shoe", "bag", "shoe"])


def on_shelves(split: Split, count: int) -> Split:
    return Split(split.inputs[:count], SHELVES[np.asarray(split.targets)[:count]])


def workflow(
    model: str | None = None, data: str | None = None, samples: int = 500
) -> StandardWorkflow:
    if model is None:
        raise JariloError("new_head needs --set model=DIR, a run of fashion_cnn or fashion_mlp")
    photos = fashion_mnist(data)
    assert photos.test is not None
    shelves = Dataset(on_shelves(photos.train, samples), test=on_shelves(photos.test, 10_000))
    wf = load(model, data=shelves, batch_size=32, epochs=10)
    features = wf.remove_head()
    wf.freeze()
    All2All(wf, outputs=shelves.outputs, name="shelf")(features)
    return wf
