"""Fine-tunes a ResNet-18 that has learnt ImageNet, on the images in a folder of class folders.

The weights are timm's, from "ResNet strikes back" by Wightman, Touvron and Jégou (2021).
"""

from jarilo import JariloError, StandardWorkflow
from jarilo.data import read_images
from jarilo.units import Add, All2All, BatchNorm, Conv, GlobalAvgPooling, Layer, MaxPooling

REPOSITORY = "timm/resnet18.a1_in1k"
# ImageNet's, on a scale of 0 to 255.
MEAN, DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
STAGES = ("conv1", "layer1", "layer2", "layer3", "layer4", "fc")


def workflow(
    data: str | None = None,
    weights: str | None = None,
    size: int | tuple[int, int] = 224,
    train_from: str = "layer4",
    flip: bool = False,
    validation: float = 0.1,
    test: float = 0.2,
    seed: int = 0,
    value_range: tuple[float, float] | None = None,
) -> StandardWorkflow:
    """`weights` is a safetensors file, by default downloaded. Stages before `train_from` rest."""
    if data is None:
        raise JariloError("finetune needs --data, a folder with a folder of images for each class")
    if train_from not in STAGES:
        raise JariloError(f"train_from must be one of {', '.join(STAGES)}, not {train_from!r}")
    images = read_images(
        data,
        size=size,
        channels=3,
        crop=True,
        value_range=value_range,
        validation=validation,
        test=test,
        seed=seed,
    )
    count, shift = len(images.train), min(images.input_shape[:2]) // 16
    wf = StandardWorkflow(
        input_shape=images.input_shape,
        data=images.normalized(mean=MEAN, deviation=DEVIATION).augmented(flip=flip, shift=shift),
        epochs=min(max(10_000 // count, 3), 10),
        batch_size=min(max(count // 8, 8), 32),
        optimizer="adamw",
        lr={"adamw": 0.001, "sgd": 0.02},
        weights_decay={"adamw": 0.01, "lans": 0.01, "lamb": 0.01, "muon": 0.01, "sgd": 0.0001},
    )
    resnet18(wf, images.outputs)
    wf.load_pytorch(download() if weights is None else weights, leave_out="fc")
    for layer in wf.layers:
        if layer.name.startswith(train_from):
            break
        layer.frozen = True
    return wf


def resnet18(wf: StandardWorkflow, outputs: int) -> None:
    """The layers have the names that timm and torchvision give them."""

    def conv(x: Layer, name: str, width: int, size: int, stride: int) -> Layer:
        geometry = {"kx": size, "ky": size, "padding": size // 2, "sliding": stride}
        return Conv(wf, n_kernels=width, **geometry, include_bias=False, name=name)(x)

    def block(x: Layer, name: str, width: int, stride: int) -> Layer:
        y = conv(x, f"{name}.conv1", width, 3, stride)
        y = BatchNorm(wf, activation="relu", name=f"{name}.bn1")(y)
        y = conv(y, f"{name}.conv2", width, 3, 1)
        y = BatchNorm(wf, name=f"{name}.bn2")(y)
        if stride > 1:
            x = conv(x, f"{name}.downsample.0", width, 1, stride)
            x = BatchNorm(wf, name=f"{name}.downsample.1")(x)
        return Add(wf, activation="relu", name=f"{name}.add")(y, x)

    x = conv(wf.input, "conv1", 64, 7, 2)
    x = BatchNorm(wf, activation="relu", name="bn1")(x)
    x = MaxPooling(wf, kx=3, ky=3, sliding=2, padding=1, ceil_mode=False)(x)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        x = block(x, f"layer{stage}.0", width, 1 if stage == 1 else 2)
        x = block(x, f"layer{stage}.1", width, 1)
    All2All(wf, outputs=outputs, name="fc")(GlobalAvgPooling(wf)(x))


def download() -> str:
    """The weights' file in Hugging Face's cache, fetched if it is not there yet."""
    advice = "or --set weights=FILE, a copy of its model.safetensors"
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise JariloError(f"to get {REPOSITORY}, pip install '.[images]', {advice}") from error
    try:
        return hf_hub_download(REPOSITORY, "model.safetensors")
    except Exception as error:  # The errors of its HTTP client pass through, and share no base.
        cause = str(error).partition("\n")[0]
        raise JariloError(f"cannot download {REPOSITORY} ({cause}): try again, {advice}") from error
