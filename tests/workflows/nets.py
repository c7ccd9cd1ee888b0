"""Tiny nets and data that the tests share, so that devices build few kernels."""

import numpy as np

from jarilo import Repeater, StandardWorkflow, TrainingWorkflow, Unit
from jarilo.units import Add, All2All, Conv, Deconv, EvaluatorMSE, GDAll2All, MaxPooling
from jarilo.units.rates import Fixed
from tests.compression.ranks.threads import run_in_threads

QUIET = {"backend": "numpy", "progress": False}


def brief(defaults):
    """Quiet, and one epoch long, unless the `defaults` say otherwise."""
    return {**QUIET, **({} if "steps" in defaults else {"epochs": 1}), **defaults}


def level(steps):
    """A schedule that does not depend on the run's length."""
    return Fixed()


def blobs(count=30, seed=0):
    """Four features, in three classes that a net soon tells apart."""
    labels = np.arange(count) % 3
    return np.random.default_rng(seed).normal(50 + 20 * np.eye(3, 4)[labels], 3), labels


def dense(outputs=3, hidden=8, kind=StandardWorkflow, **defaults):
    workflow = kind(input_shape=4, **brief({"batch_size": 8, **defaults}))
    x = All2All(workflow, outputs=hidden, activation="tanh")(workflow.input)
    All2All(workflow, outputs=outputs)(x)
    return workflow


def fitted(workers, make, *data, **run):
    def fit(group):
        (workflow := make()).fit(*data, workers=group, **run)
        return workflow

    return [fit(1)] if workers == 1 else run_in_threads(workers, fit)


def pictures(count=27, seed=0):
    images = np.random.default_rng(seed).integers(0, 256, (count, 6, 4, 2), np.uint8)
    return images, np.arange(count) % 3


def forked(**defaults):
    """For `pictures`: two forks, and a Deconv that is tied to the Conv."""
    workflow = StandardWorkflow(input_shape=(6, 4, 2), **brief({"batch_size": 4, **defaults}))
    code = Conv(workflow, n_kernels=2, kx=3, ky=3, padding=1, activation="tanh", name="Encoder")
    code(workflow.input)
    back = Deconv(workflow, average=False).tie(code)(code)
    total = Add(workflow, activation="relu")(workflow.input, code, back)
    All2All(workflow, outputs=3)(MaxPooling(workflow, kx=2, ky=2)(total))
    return workflow


class ByHand(TrainingWorkflow):
    """One dense layer that restores four features, with Veles' update in its gradient unit."""

    def __init__(self, **defaults):
        super().__init__(**brief({"batch_size": 8, "optimizer": "sgd", **defaults}))

    def create_workflow(self):
        repeater = Repeater(self).link_from(self.start_point)
        loader = self.link_loader(repeater)
        layer = All2All(self, outputs=4).link_from(loader)
        layer.link_attrs(loader, ("input", "minibatch_data"))
        evaluator = EvaluatorMSE(self).link_from(layer).link_attrs(layer, "output")
        evaluator.link_attrs(loader, ("target", "minibatch_targets"), "valid_rows")
        gd = GDAll2All(self, layer, need_err_input=False, gradient_moment=0.5)
        gd.link_from(evaluator).link_attrs(evaluator, "err_output")
        gd.learning_rate, gd.gate_skip = self.settings.rate, ~loader.training
        snapshotter = self.link_snapshotter(self.link_decision(evaluator, gd))
        repeater.link_from(snapshotter).gate_block = self.decision.complete
        self.end_point.link_from(snapshotter).gate_block = ~self.decision.complete


class Spy(Unit):
    """Calls `action(loader)` on each minibatch, once the net's input has been served."""

    def __init__(self, workflow, action):
        super().__init__(workflow)
        self.action = action
        self.link_from(workflow.input)

    def run(self):
        self.action(self.workflow.loader)


def interrupt(workflow, *, step, split="train"):
    """Press Ctrl-C, once, in the middle of a minibatch."""
    pressed = []

    def press(loader):
        if (loader.step, loader.minibatch_class) == (step, split) and not pressed:
            pressed.append(True)
            raise KeyboardInterrupt

    Spy(workflow, press)
    return workflow


def weights_of(workflow):
    return {name: array.numpy() for name, array in workflow.parameters().items()}


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
