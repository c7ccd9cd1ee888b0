"""ResNet-20, of He, Zhang, Ren and Sun (2015), on Fashion-MNIST with flips and shifts."""

from jarilo import StandardWorkflow
from jarilo.data import fashion_mnist
from jarilo.units import Add, All2All, BatchNorm, Conv, GlobalAvgPooling, Layer


def workflow(data: str | None = None) -> StandardWorkflow:
    wf = StandardWorkflow(
        input_shape=(28, 28, 1),
        data=fashion_mnist(data).augmented(flip=True, shift=1),
        label_smoothing=0.1,
        epochs=15,
        lr={"adamw": 0.005, "sgd": 0.2},
        weights_decay={"lans": 0.05, "lamb": 0.05, "adamw": 0.05, "muon": 0.05, "sgd": 0.0005},
    )

    def conv(x: Layer, width: int, size: int, stride: int, activation: str | None = None) -> Layer:
        geometry = {"kx": size, "ky": size, "padding": size // 2, "sliding": stride}
        x = Conv(wf, n_kernels=width, **geometry, include_bias=False)(x)
        return BatchNorm(wf, activation=activation)(x)

    def block(x: Layer, width: int, stride: int) -> Layer:
        residual = conv(conv(x, width, 3, stride, "relu"), width, 3, 1)
        shortcut = x if stride == 1 else conv(x, width, 1, stride)
        return Add(wf, activation="relu")(residual, shortcut)

    x = conv(wf.input, 16, 3, 1, "relu")
    for width, first_stride in ((16, 1), (32, 2), (64, 2)):
        for stride in (first_stride, 1, 1):
            x = block(x, width, stride)
    All2All(wf, outputs=10)(GlobalAvgPooling(wf)(x))
    return wf
