"""The nets that are timed: the reference samples, and three with other shapes."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jarilo import StandardWorkflow
from jarilo.cli.workflow_file import SAMPLES
from jarilo.data import Split, fashion_mnist
from jarilo.units import All2All, BatchNorm, Conv, Layer, MaxPooling

_PICTURES_BYTES = 40_000_000


@dataclass(frozen=True)
class Net:
    """`wire` lays out the layers for colour pictures of this `size`. A sample brings its own."""

    batch_size: int
    steps: int  # of a round, which then takes a few seconds on two cores
    wire: Callable[[StandardWorkflow], None] | None = None
    size: int = 28


def _vgg(wf: StandardWorkflow) -> None:
    x: Layer = wf.input
    for width in (64, 128, 256):
        for _ in range(2):
            x = Conv(wf, n_kernels=width, kx=3, ky=3, padding=1, activation="relu")(x)
        x = MaxPooling(wf, kx=2, ky=2)(x)
    x = All2All(wf, outputs=512, activation="relu")(x)
    All2All(wf, outputs=10)(x)


def _odd_channels(wf: StandardWorkflow) -> None:
    x = Conv(wf, n_kernels=21, kx=3, ky=3, padding=1, activation="relu")(wf.input)
    x = MaxPooling(wf, kx=2, ky=2)(x)
    x = Conv(wf, n_kernels=45, kx=5, ky=5, padding=2, activation="relu")(x)
    x = Conv(wf, n_kernels=77, kx=3, ky=3, padding=1, sliding=2, include_bias=False)(x)
    x = BatchNorm(wf, activation="relu")(x)
    x = All2All(wf, outputs=101, activation="relu")(x)
    All2All(wf, outputs=10)(x)


def _resnet18(wf: StandardWorkflow) -> None:
    _sample("finetune")["resnet18"](wf, 10)


def _sample(name: str) -> dict[str, Any]:
    return runpy.run_path(str(SAMPLES / f"{name}.py"))


NETS = {
    "fashion_cnn": Net(128, 60),
    "fashion_mlp": Net(128, 400),
    "fashion_autoencoder": Net(128, 60),
    "fashion_resnet20": Net(128, 8),
    "vgg": Net(128, 2, _vgg, 32),
    "resnet18": Net(32, 1, _resnet18, 224),
    "odd_channels": Net(32, 80, _odd_channels, 33),
}


def workflow(name: str) -> StandardWorkflow:
    if (wire := (net := NETS[name]).wire) is None:
        sample: StandardWorkflow = _sample(name)["workflow"]()
        return sample
    wired = StandardWorkflow(input_shape=(net.size, net.size, 3))
    wire(wired)
    return wired


def pictures(name: str) -> Split:
    """Fashion-MNIST, enlarged and tinted if need be. On noise, a net's ReLUs would die out, which
    would flatter kernels that skip zeros.
    """
    net, train = NETS[name], fashion_mnist().train
    if net.wire is None:
        return train
    count = _PICTURES_BYTES // (3 * net.size**2) // net.batch_size * net.batch_size
    nearest, random = np.arange(net.size) * 28 // net.size, np.random.default_rng(0)
    grey = np.asarray(train.inputs[:count])[:, nearest][:, :, nearest]
    tinted = grey // random.integers(2, 5, (count, 1, 1, 3), np.uint8)
    tinted += random.integers(0, 32, tinted.shape, np.uint8)
    return Split(tinted, np.asarray(train.targets)[:count])
