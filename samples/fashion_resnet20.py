"""ResNet-20, of He, Zhang, Ren and Sun (2015), on Fashion-MNIST with flips and shifts."""

from collections.abc import Mapping

from jarilo import Array, StandardWorkflow, Unit
from jarilo.data import fashion_mnist
from jarilo.units import Add, All2All, BatchNorm, Conv, GlobalAvgPooling, Layer
from jarilo.units.updates import LAMBUpdate, LANSUpdate, Update


class NormalizedNet(StandardWorkflow):
    """LANS and LAMB move each tensor by a share of its length. Left to that, BatchNorm's shifts
    would stay near their initial zero, and its scales would drift to ten times their size.
    """

    def link_update(self, gradients: Mapping[Array, Array], *parents: Unit) -> Update:
        update = super().link_update(gradients, *parents)
        if isinstance(update, LANSUpdate | LAMBUpdate):
            weights = {x for name, x in self.parameters().items() if name.endswith("weights")}
            rate = self.settings.rate
            update.learning_rate = [rate if x in weights else rate / 4 for x in gradients]
            update.lower_bound = 2
        return update


def workflow(data: str | None = None) -> StandardWorkflow:
    wf = NormalizedNet(
        input_shape=(28, 28, 1),
        data=fashion_mnist(data).augmented(flip=True, shift=1),
        label_smoothing=0.1,
        epochs=15,
        lr={"lans": 0.012, "lamb": 0.012, "adamw": 0.005, "sgd": 0.2},
        weights_decay={"lans": 0.05, "lamb": 0.05, "adamw": 0.05, "sgd": 0.0005},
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
