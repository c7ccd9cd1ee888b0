"""Ten whole training steps give PyTorch's losses, which checks the wiring as well as the units."""

import runpy

import numpy as np
import pytest
import torch
from torch.nn import functional

from jarilo import StandardWorkflow, Unit, open_device
from jarilo.cli.workflow_file import SAMPLES
from jarilo.report.page import page
from tests.cli.made_up import write_fashion
from tests.workflows.nets import Spy, forked, pictures, weights_of

STEPS, DECAY = 10, 0.01
# A tenth of the steps warm up, and a line leads down to 0, one step after the last.
FACTORS = np.linspace(1, 0, STEPS, endpoint=False)


class LANS(torch.optim.Optimizer):
    """Algorithm 2 of arXiv 2006.13484, with MXNet's choice of what gets bias correction.

    The bounds and the decaying norm are a workflow's, as the manual gives them.
    """

    def __init__(self, groups, lr):
        super().__init__(groups, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for w in group["params"]:
                own = self.state[w]
                own["norm"] = max(w.grad.norm(), 0.99 * own.get("norm", 0))
                g = w.grad / own["norm"]
                t = own["t"] = own.get("t", 0) + 1
                m = own["m"] = 0.9 * own.get("m", 0) + 0.1 * g
                v = own["v"] = 0.999 * own.get("v", 0) + 0.001 * g**2
                root, decay = (v / (1 - 0.999**t)).sqrt() + 1e-6, group["weight_decay"] * w
                a, c = m / (1 - 0.9**t) / root + decay, g / root + decay
                if w.ndim == 1:
                    length = w.norm().clamp(0.1 * len(w) ** 0.5, 0.3 * len(w) ** 0.5)
                else:
                    fresh = (min(w.shape) / 3) ** 0.5
                    length = w.norm().clamp(fresh, 2 * fresh)
                w -= group["lr"] * length * (0.9 * a / a.norm() + 0.1 * c / c.norm())


class MomentumSGD(torch.optim.SGD):
    """Veles' velocity holds past rates, so PyTorch's runs at rate 1 on scaled gradients."""

    def __init__(self, groups, lr):
        super().__init__(groups, lr=lr, momentum=0.9)

    def step(self):
        for group in self.param_groups:
            for w in group["params"]:
                w.grad *= group["lr"]
            group["weight_decay"], group["lr"] = group["decay"] * group["lr"], 1.0
        super().step()


TWINS = {"sgd": MomentumSGD, "adamw": torch.optim.AdamW, "lans": LANS}


def kernels(weights, size):
    return weights.reshape(len(weights), size, size, -1).permute(0, 3, 1, 2)


def conv(p, name, x, size, stride=1):
    return functional.conv2d(x, kernels(p[f"{name}.weights"], size), p[f"{name}.bias"], stride, 1)


def deconv(p, name, x, size, stride=1):
    return functional.conv_transpose2d(x, kernels(p[f"{name}.weights"], size), None, stride, 1)


def linear(p, name, x):
    flat = x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x
    return functional.linear(flat, p[f"{name}.weights"], p[f"{name}.bias"])


def cnn_loss(p, x, labels):
    for name in ("Conv", "Conv#2"):
        x = functional.max_pool2d(conv(p, name, x, 3).relu(), 2)
    return functional.cross_entropy(linear(p, "All2All#2", linear(p, "All2All", x).relu()), labels)


def autoencoder_loss(p, x, _):
    code = conv(p, "Conv#2", conv(p, "Conv", x, 4, 2).relu(), 4, 2).relu()
    restored = deconv(p, "Deconv#2", deconv(p, "Deconv", code, 4, 2).relu(), 4, 2)
    return (restored - x).square().sum() / 2 / len(x)


def forked_loss(p, x, labels):
    code = conv(p, "Encoder", x, 3).tanh()
    total = (x + code + deconv(p, "Encoder", code, 3)).relu()
    return functional.cross_entropy(linear(p, "All2All", functional.max_pool2d(total, 2)), labels)


class LossReader(Unit):
    def __init__(self, workflow, evaluator, losses):
        super().__init__(workflow)
        self.link_from(evaluator)
        self.evaluator, self.losses = evaluator, losses

    def run(self):
        if self.workflow.loader.training:
            self.losses.append(self.evaluator.scores(self.workflow.loader.minibatch_size)["loss"])
        self.evaluator.reset()


def compare(workflow, loss_of, images, labels, *, optimizer, lr, rtol, data=(), **settings):
    """Train `workflow`, then its twin in float64 on the same minibatches from the same weights."""
    start, batches, losses = {}, [], []

    def watch(loader):
        if loader.training:
            start.update(start or weights_of(workflow))
            batches.append(loader.minibatch_indices.numpy()[: loader.minibatch_size])

    def link_evaluator(last):
        evaluator = StandardWorkflow.link_evaluator(workflow, last)
        LossReader(workflow, evaluator, losses)
        return evaluator

    Spy(workflow, watch)
    workflow.link_evaluator = link_evaluator
    workflow.fit(
        *data,
        steps=STEPS,
        optimizer=optimizer,
        lr=lr,
        weights_decay=DECAY,
        progress=False,
        **settings,
    )
    assert len({len(batch) for batch in batches}) == 2, "there must be a short minibatch"

    p = {
        name: torch.tensor(x, dtype=torch.float64, requires_grad=True) for name, x in start.items()
    }
    decays = {name: DECAY if name.endswith("weights") else 0 for name in p}
    groups = [{"params": [p[name]], "weight_decay": x, "decay": x} for name, x in decays.items()]
    twin, expected = TWINS[optimizer](groups, lr=lr), []
    standard = (images - images.mean((0, 1, 2))) / images.std((0, 1, 2))
    inputs, labels = torch.tensor(standard).permute(0, 3, 1, 2), torch.tensor(labels).long()
    for factor, batch in zip(FACTORS, batches, strict=True):
        twin.zero_grad()
        loss = loss_of(p, inputs[batch], labels[batch])
        loss.backward()
        for group in twin.param_groups:
            group["lr"] = lr * factor
        twin.step()
        expected.append(loss.item())
    np.testing.assert_allclose(losses, expected, rtol=rtol)
    return {name: tensor.detach().numpy() for name, tensor in p.items()}


@pytest.mark.parametrize(("optimizer", "lr"), [("sgd", 0.05), ("adamw", 0.01), ("lans", 0.05)])
def test_a_forked_net_with_tied_weights(device, optimizer, lr):
    data = pictures()
    settings = {"optimizer": optimizer, "lr": lr, "backend": device}
    compare(forked(), forked_loss, *data, data=data, rtol=2e-5, **settings)


@pytest.mark.parametrize("optimizer", TWINS)
def test_in_float64_the_weights_agree_too(optimizer):
    workflow, data = forked(dtype="float64"), pictures()
    twin = compare(
        workflow, forked_loss, *data, data=data, optimizer=optimizer, lr=0.02, rtol=1e-11
    )
    for name, values in weights_of(workflow).items():
        np.testing.assert_allclose(values, twin[name], rtol=0, atol=1e-11)


@pytest.mark.parametrize("backend", ["numpy", "ocl"])
@pytest.mark.parametrize(
    ("sample", "loss_of", "optimizer", "lr"),
    [
        ("fashion_cnn", cnn_loss, "sgd", 0.01),
        ("fashion_cnn", cnn_loss, "adamw", 0.0003),
        ("fashion_cnn", cnn_loss, "lans", 0.01),
        ("fashion_autoencoder", autoencoder_loss, "sgd", 0.0001),
        ("fashion_autoencoder", autoencoder_loss, "adamw", 0.001),
        ("fashion_autoencoder", autoencoder_loss, "lans", 0.02),
    ],
)
def test_the_samples(tmp_path, backend, sample, loss_of, optimizer, lr):
    images, labels = write_fashion(tmp_path, train=15, test=2)
    workflow = runpy.run_path(str(SAMPLES / f"{sample}.py"))["workflow"](tmp_path)
    settings = {"optimizer": optimizer, "lr": lr, "backend": open_device(backend), "batch_size": 4}
    compare(workflow, loss_of, images[..., None], labels, rtol=1e-4, **settings)


def unet_loss(p, x, masks):
    names = iter(["Conv", *(f"Conv#{n}" for n in range(2, 11))])

    def block(x):
        x = conv(p, next(names), x, 3).relu()
        return conv(p, next(names), x, 3).relu()

    first = block(x)
    second = block(functional.max_pool2d(first, 2))
    x = block(functional.max_pool2d(second, 2))
    for name, skipped in (("Deconv", second), ("Deconv#2", first)):
        x = functional.conv_transpose2d(x, kernels(p[f"{name}.weights"], 2), stride=2)
        x = block(torch.cat([x, skipped], 1))
    logits = functional.conv2d(x, kernels(p["Conv#11.weights"], 1), p["Conv#11.bias"])
    return functional.cross_entropy(logits, masks, ignore_index=255)


@pytest.mark.parametrize("backend", ["numpy", "ocl"])
def test_the_unet_sample(backend, tmp_path):
    workflow = runpy.run_path(str(SAMPLES / "unet.py"))["workflow"](size=8, count=16, width=2)
    train, run = workflow.data.train, {"backend": backend, "batch_size": 4, "out": tmp_path}
    images = train.inputs.astype(float)
    compare(
        workflow, unet_loss, images, train.targets, optimizer="adamw", lr=0.003, rtol=1e-4, **run
    )
    shown = page([tmp_path])
    assert ">test IoU<" in shown and "From above: input, target, output" in shown
