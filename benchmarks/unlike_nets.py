"""Nets and runs that differ in depth, width, activation, normalization, batch and length."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from jarilo import StandardWorkflow
from jarilo.data import Dataset, Split, fashion_mnist
from jarilo.units import (
    Add,
    All2All,
    BatchNorm,
    Conv,
    Dropout,
    GlobalAvgPooling,
    Layer,
    LayerNorm,
    MaxPooling,
)

Body = Callable[[StandardWorkflow], Layer]


@dataclass(frozen=True)
class Trial:
    body: Body  # all layers but the last
    epochs: int
    batch_size: int
    data: Callable[[], Dataset]

    def accuracy(self, **settings: Any) -> float:
        """On the test set, which is judged at the end alone."""
        data = self.data()
        assert data.test is not None
        wf = StandardWorkflow(input_shape=data.input_shape)
        All2All(wf, outputs=10)(self.body(wf))
        length = {"epochs": self.epochs, "batch_size": self.batch_size}
        wf.fit(data.train.inputs, data.train.targets, **length, progress=False, **settings)
        return float(np.mean(wf.predict(data.test.inputs).argmax(1) == data.test.targets))


@cache
def fashion(samples: int = 60_000, step: int = 1) -> Dataset:
    """The first training pictures, and the whole test set; of both, every `step`th pixel."""
    whole = fashion_mnist()
    assert whole.test is not None
    parts = (whole.train, samples), (whole.test, None)
    train, test = (
        Split(np.asarray(x.inputs)[:n, ::step, ::step].copy(), np.asarray(x.targets)[:n])
        for x, n in parts
    )
    return Dataset(train, test=test)


@cache
def taught(samples: int, features: int) -> Dataset:
    """A table of noise, labelled by a random net with one hidden layer."""
    random = np.random.default_rng(features)
    rows = random.normal(size=(samples + 10_000, features)).astype(np.float32)
    hidden = np.tanh(rows @ random.normal(size=(features, 32)) * 2 / features**0.5)
    labels = (hidden @ random.normal(size=(32, 10))).argmax(1)
    train, test = (Split(rows[x], labels[x]) for x in (slice(samples), slice(samples, None)))
    return Dataset(train, test=test)


def dense(*widths: int, activation: str = "relu", norm: Any = None, **options: Any) -> Body:
    def body(wf: StandardWorkflow) -> Layer:
        x: Layer = wf.input
        for width in widths:
            x = All2All(wf, outputs=width, activation=None if norm else activation, **options)(x)
            x = norm(wf, activation=activation)(x) if norm else x
        return x

    return body


def residual(width: int, blocks: int) -> Body:
    """A transformer's blocks, without attention."""

    def body(wf: StandardWorkflow) -> Layer:
        x: Layer = All2All(wf, outputs=width)(wf.input)
        for _ in range(blocks):
            y = All2All(wf, outputs=2 * width, activation="gelu")(LayerNorm(wf)(x))
            x = Add(wf)(x, All2All(wf, outputs=width)(y))
        return LayerNorm(wf)(x)

    return body


def convolutional(*widths: int, normalized: bool = False) -> Body:
    def body(wf: StandardWorkflow) -> Layer:
        x: Layer = wf.input
        for width in widths:
            activation = None if normalized else "relu"
            x = Conv(wf, n_kernels=width, kx=3, ky=3, padding=1, activation=activation)(x)
            x = BatchNorm(wf, activation="relu")(x) if normalized else x
            x = MaxPooling(wf, kx=2, ky=2)(x)
        return GlobalAvgPooling(wf)(x) if normalized else Dropout(wf, ratio=0.25)(x)

    return body


def _small(samples: int = 60_000) -> Callable[[], Dataset]:
    return partial(fashion, samples, 2)


_ZERO_BIAS: dict[str, Any] = {"bias_filling": "constant", "bias_stddev": 0}
_SMALL_START: dict[str, Any] = {"weights_filling": "gaussian", "weights_stddev": 0.01, **_ZERO_BIAS}

# The defaults were chosen on these.
TUNED_ON = {
    "2 layers, 30 epochs": Trial(dense(128, 64), 30, 128, _small()),
    "2 layers, batch 16": Trial(dense(64, 64), 3, 16, _small()),
    "2 layers, batch 2": Trial(dense(64, 64), 1, 2, _small(20_000)),
    "2 layers, 30 steps": Trial(dense(128, 64), 1, 2048, _small()),
    "8 layers": Trial(dense(*[64] * 8), 6, 128, _small()),
    "14 layers, 2 epochs": Trial(dense(*[64] * 14), 2, 128, _small()),
    "1024 wide": Trial(dense(1024, 256), 1, 256, _small()),
    "tanh, small start": Trial(dense(64, 64, activation="tanh", **_SMALL_START), 8, 128, _small()),
    "BatchNorm, 100 epochs": Trial(dense(64, 64, norm=BatchNorm), 100, 128, _small(10_000)),
    "LayerNorm, residual": Trial(residual(64, 2), 4, 128, _small()),
    "convolutions": Trial(convolutional(16, 32), 4, 128, _small(30_000)),
    "convolutions, BatchNorm": Trial(convolutional(16, 32, normalized=True), 3, 64, _small(30_000)),
    "table": Trial(dense(128, 128), 20, 64, partial(taught, 10_000, 20)),
}
HELD_OUT = {
    "784-128-64, 10 epochs": Trial(dense(128, 64), 10, 128, fashion),
    "12 layers": Trial(dense(*[96] * 12), 10, 256, _small()),
    "2048 wide": Trial(dense(2048, 2048), 1, 512, fashion),
    "tanh, 5 layers": Trial(dense(*[128] * 5, activation="tanh"), 20, 256, _small()),
    "sigmoid, batch 16": Trial(dense(96, activation="sigmoid"), 10, 16, _small()),
    "LayerNorm, batch 2048": Trial(dense(256, 256, 256, norm=LayerNorm), 20, 2048, _small()),
    "BatchNorm, 100 epochs of all": Trial(dense(96, 48, norm=BatchNorm), 100, 128, _small()),
    "3 convolutions, BatchNorm": Trial(convolutional(16, 32, 64, normalized=True), 5, 32, _small()),
    "2 convolutions, 1 epoch": Trial(convolutional(32, 64), 1, 512, fashion),
    "table, 100 columns": Trial(dense(256, 64, **_ZERO_BIAS), 50, 32, partial(taught, 20_000, 100)),
}
