"""Feedback rules on 20 label-sorted shards: the squared gradient norm against the bits sent.

python unlike_shards.py [PICTURE.png]
"""

import sys
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from jarilo.compression import Exchange

Vector = NDArray[Any]

WORKERS, SAMPLES, FEATURES = 20, 50, 100
RATE, PENALTY = 1.0, 0.01
METHODS = [
    ("identity", "none"),
    ("topk(5)", "none"),
    ("topk(5)", "ef"),
    ("topk(5)", "ef21"),
    ("randk(10)", "none"),
    ("randk(10)", "diana"),
    ("randk(10)", "marina"),
]


def make_shards() -> Vector:
    """Each sample times its label of 1 or -1. Sorted by label, so that a worker sees one class."""
    random = np.random.default_rng(0)
    x = random.standard_normal((WORKERS * SAMPLES, FEATURES)) + 0.3
    labels = np.sign(x @ random.standard_normal(FEATURES) + 5 * random.standard_normal(len(x)))
    return (x * labels[:, None])[np.argsort(labels)].reshape(WORKERS, SAMPLES, FEATURES)


def gradients(w: Vector, shards: Vector) -> Vector:
    """A row for each worker. The loss is (1 - sigmoid(y x.w))^2 + PENALTY w^2 / (1 + w^2)."""
    miss = 1 / (1 + np.exp(shards @ w))
    slopes = -2 * miss**2 * (1 - miss) / SAMPLES
    return np.einsum("ws,wsf->wf", slopes, shards) + PENALTY * 2 * w / (1 + w**2) ** 2


def descend(codec: str, feedback: str, steps: int) -> tuple[list[float], list[float]]:
    exchange = Exchange(codec, feedback=feedback, workers=WORKERS)
    shards, w, bits, squares = make_shards(), np.zeros(FEATURES), [], []
    for _ in range(steps):
        own = gradients(w, shards)
        bits.append(exchange.payload_bits)
        squares.append(float(np.sum(own.mean(axis=0) ** 2)))
        w -= RATE * exchange.step(own)
    return bits, squares


def main(picture: str = "unlike_shards.png", *, steps: int = 400) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for codec, feedback in METHODS:
        bits, squares = descend(codec, feedback, steps)
        print(f"{codec:10} {feedback:7} {bits[-1]:12,.0f} bits  {squares[-1]:.1e}")
        axes.semilogy(bits, squares, label=f"{codec}, {feedback}")
    axes.set(xlabel="Bits sent by one worker", ylabel="Squared norm of the gradient")
    axes.set_xlim(0, 1.1 * bits[-1])
    axes.legend()
    figure.savefig(picture, dpi=150)


if __name__ == "__main__":
    main(*sys.argv[1:2])
