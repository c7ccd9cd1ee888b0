"""Programs that follow the manual of release 0.1, and so run with it and with every later one."""

import numpy as np

from jarilo import Array, Repeater, StandardWorkflow, TrainingWorkflow, units
from jarilo.cluster import run_in_threads
from jarilo.units import All2All, BatchNorm, GradientUnit, Layer

# 16 steps, of which the saved runs have made 10.
SETTINGS = {"backend": "numpy", "progress": False, "batch_size": 4, "epochs": 2}


def pictures():
    values = np.arange(40 * 6 * 6 * 2).reshape(40, 6, 6, 2) ** 2 % 251
    return values.astype(np.uint8), np.array(["cat", "dog", "eel"])[values[:, 0, 0, 0] % 3]


def fit(workflow, **settings):
    images, labels = pictures()
    held = images[32:], labels[32:]
    workflow.fit(images[:32], labels[:32], validation=held, **SETTINGS | settings)
    return workflow


def dense(middle=BatchNorm, **defaults):
    wf = StandardWorkflow(input_shape=(6, 6, 2), **defaults)
    x = All2All(wf, outputs=3, activation="tanh")(units.MaxPooling(wf, kx=3, ky=3)(wf.input))
    All2All(wf, outputs=3)(middle(wf)(x))
    return wf


def every_layer():
    wf = StandardWorkflow(input_shape=(6, 6, 2), label_smoothing=0.1)
    conv = units.Conv(wf, n_kernels=2, kx=3, ky=3, padding=1, activation="gelu")(wf.input)
    x = units.Deconv(wf, average=False).tie(conv)(conv)
    x = units.Add(wf, activation="tanh")(x, units.LocalResponseNorm(wf, n=3)(conv))
    pooled = units.MaxPooling(wf, kx=2, ky=2)(BatchNorm(wf)(x))
    x = units.Multiply(wf)(units.Depooling(wf)(pooled, pooled), x)
    x = units.Cutter(wf, padding=(1, 1, 1, 1))(units.Activation(wf, activation="asinh")(x))
    kinds = units.MaxAbsPooling, units.AvgPooling, units.StochasticPooling
    x = units.Concat(wf)(*(kind(wf, kx=2, ky=2)(x) for kind in kinds))
    x = units.LayerNorm(wf)(units.GlobalAvgPooling(wf)(x))
    All2All(wf, outputs=3, weights_transposed=True)(units.Dropout(wf, ratio=0.2)(x))
    return wf


class Gain(Layer):
    force_numpy = True

    def __init__(self, workflow, *, start=1.5, name=None):
        super().__init__(workflow, name=name)
        self.start, self.gain = start, Array()

    def parameter_names(self):
        return ("gain",)

    def parameter_shapes(self):
        return {"gain": self.input.shape[1:]}

    def create_parameters(self):
        if not self.gain:
            self.gain.assign(np.full(self.input.shape[1:], self.start, self.input.dtype))

    def numpy_run(self):
        self.output.assign(self.input.mem * self.gain.mem)


class GDGain(GradientUnit, of=Gain):
    force_numpy, from_forward = True, ("input", "gain")

    def declare(self):
        super().declare()
        self.gradient_gain = Array()

    def prepare(self):
        self.allocate_err_input()
        self.gradient_gain.allocate(self.gain.shape, self.gain.dtype)

    def numpy_run(self):
        self.gradient_gain.assign((self.err_output.mem * self.input.mem).sum(0))
        self.blend_err_input(self.err_output.mem * self.gain.mem)


class ByHand(TrainingWorkflow):
    """Its gradient unit updates the weights itself, as in Veles."""

    def create_workflow(self):
        repeater = Repeater(self).link_from(self.start_point)
        loader = self.link_loader(repeater)
        layer = All2All(self, outputs=3).link_from(loader)
        layer.link_attrs(loader, ("input", "minibatch_data"))
        evaluator = units.EvaluatorSoftmax(self).link_from(layer).link_attrs(layer, "output")
        evaluator.link_attrs(loader, ("labels", "minibatch_labels"))
        gd = units.GDAll2All(self, layer, need_err_input=False, gradient_moment=0.5)
        gd.link_from(evaluator).link_attrs(evaluator, "err_output")
        gd.gate_skip = ~loader.training
        snapshotter = self.link_snapshotter(self.link_decision(evaluator, gd))
        repeater.link_from(snapshotter).gate_block = self.decision.complete
        self.end_point.link_from(snapshotter).gate_block = ~self.decision.complete


def listed():
    layers = [
        {"type": "conv_tanh", "->": {"n_kernels": 2, "kx": 3, "ky": 3, "sliding": (3, 3)}},
        {"type": "softmax", "<-": {"learning_rate": 0.05, "gradient_moment": 0.5}},
    ]
    return StandardWorkflow(input_shape=(6, 6, 2), layers=layers)


def two_workers(**settings):
    def work(group):
        return fit(dense(), workers=group, compress="topk(0.25)", **settings)

    return run_in_threads(2, work)[0]


# Each takes further settings of `fit`, and returns the trained workflow.
RUNS = {
    "sgd": lambda **more: fit(dense(optimizer="sgd", weights_decay=0.01), **more),
    "adamw": lambda **more: fit(dense(optimizer="adamw", max_grad_norm=0.5), **more),
    "lamb": lambda **more: fit(dense(optimizer="lamb", accumulate=2), **more),
    "lans": lambda **more: fit(dense(dtype="float64"), **more),
    "compressed": lambda **more: fit(dense(compress="topk(0.25)"), **more),
    "two-workers": two_workers,
    "every-layer": lambda **more: fit(every_layer(), **more),
    "own-layer": lambda **more: fit(dense(Gain), **more),
    "by-hand": lambda **more: fit(ByHand(optimizer="sgd"), **more),
    "veles-list": lambda **more: fit(listed(), **more),
}
