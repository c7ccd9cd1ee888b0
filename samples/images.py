"""A small convolutional net that classifies the images in a folder of class folders."""

from jarilo import JariloError, StandardWorkflow
from jarilo.data import read_images
from jarilo.units import All2All, Conv, Layer, MaxPooling


def workflow(
    data: str | None = None,
    size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    crop: bool = False,
    flip: bool = False,
    shift: int | None = None,
    validation: float = 0.1,
    test: float = 0.2,
    seed: int = 0,
    value_range: tuple[float, float] | None = None,
) -> StandardWorkflow:
    """Set `flip` if a mirrored image keeps its class, which a digit or an arrow does not."""
    if data is None:
        raise JariloError("images needs --data, a folder with a folder of images for each class")
    images = read_images(
        data,
        size=size,
        channels=channels,
        crop=crop,
        value_range=value_range,
        validation=validation,
        test=test,
        seed=seed,
    )
    count, side = len(images.train), min(images.input_shape[:2])
    wf = StandardWorkflow(
        input_shape=images.input_shape,
        data=images.augmented(flip=flip, shift=side // 16 if shift is None else shift),
        epochs=min(max(200_000 // count, 5), 20),
        batch_size=min(max(count // 16, 8), 64),
        lr={"adamw": 0.002, "sgd": 0.01},
        weights_decay={"lans": 0.01, "lamb": 0.01, "adamw": 0.01, "muon": 0.01, "sgd": 0.0001},
    )
    x: Layer = wf.input
    for stage in range(max(side.bit_length() - 3, 1)):  # Each halves the image, down to 4 to 8.
        width = min(16 << stage, 128)
        x = Conv(wf, n_kernels=width, kx=3, ky=3, padding=1, activation="relu")(x)
        x = MaxPooling(wf, kx=2, ky=2)(x)
    x = All2All(wf, outputs=128, activation="relu")(x)
    All2All(wf, outputs=images.outputs)(x)
    return wf
