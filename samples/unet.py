"""A U-Net that gives each pixel a class: by default background, disc, square or triangle."""

import numpy as np

from jarilo import StandardWorkflow
from jarilo.data import Dataset, Split, read_arrays
from jarilo.units import Concat, Conv, Deconv, Layer, MaxPooling

UNLABELLED = 255


def workflow(
    data: str | None = None, size: int = 32, count: int = 2048, width: int = 16
) -> StandardWorkflow:
    """`data` is an NPZ file of images and masks, whose sides are multiples of 4."""
    pictures = read_arrays(data) if data else Dataset(shapes(count, size)).split(test=0.125)
    masks = np.asarray(pictures.train.targets)
    wf = StandardWorkflow(
        input_shape=pictures.input_shape,
        data=pictures,
        loss="cross_entropy",
        ignore_label=UNLABELLED,
        batch_size=16,
        epochs=5,
    )

    def block(x: Layer, channels: int) -> Layer:
        for _ in range(2):
            x = Conv(wf, n_kernels=channels, kx=3, ky=3, padding=1, activation="relu")(x)
        return x

    x: Layer = wf.input
    skipped = []
    for channels in (width, 2 * width):
        skipped.append(x := block(x, channels))
        x = MaxPooling(wf, kx=2, ky=2)(x)
    x = block(x, 4 * width)
    for channels in (2 * width, width):
        x = Deconv(wf, n_channels=channels, kx=2, ky=2, sliding=2, average=False)(x)
        x = block(Concat(wf)(x, skipped.pop()), channels)
    Conv(wf, n_kernels=int(masks[masks != UNLABELLED].max()) + 1, kx=1, ky=1)(x)
    return wf


def shapes(count: int, size: int) -> Split:
    """Noisy pictures with one of each shape, in any colour. Nobody has labelled the outlines."""
    random = np.random.default_rng(0)
    images, masks = np.zeros((count, size, size, 3)), np.zeros((count, size, size), np.uint8)
    for label in (1, 2, 3):
        top, left, radius = random.uniform([0.2, 0.2, 0.12], [0.8, 0.8, 0.22], (count, 3)).T * size
        y, x = (
            axis - at[:, None, None]
            for axis, at in zip(np.indices((size, size)), (top, left), strict=True)
        )
        distance = [np.hypot(x, y), np.maximum(abs(x), abs(y)), np.maximum(2 * abs(x) - y, y)]
        depth = radius[:, None, None] - distance[label - 1]
        images = np.where(depth[..., None] > 0, random.uniform(0.3, 1, (count, 1, 1, 3)), images)
        masks[depth > 0] = label
        masks[abs(depth) < 0.25] = UNLABELLED
    return Split((images + random.normal(0, 0.05, images.shape)).astype(np.float32), masks)
