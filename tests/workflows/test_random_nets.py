"""Random acyclic nets of all layers, with forks and frozen layers, trained beside PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import jarilo
from jarilo import StandardWorkflow, units
from jarilo.cluster import run_in_threads
from jarilo.model import weights
from tests.units.layers.oracles import ACTIVATIONS, torch_output
from tests.workflows.nets import brief, level

SHAPE, SAMPLES, BATCH, RATE = (5, 4, 2), 13, 6, 0.02
RUN = {"optimizer": "sgd", "lr": RATE, "momentum": 0, "schedule": level, "batch_size": BATCH}
IMAGES = np.random.default_rng(0).standard_normal((SAMPLES, *SHAPE))
LABELS = np.arange(SAMPLES) % 3
WINDOW = {"kx": 3, "ky": 3, "padding": 1, "sliding": 1}
# Each makes a layer that keeps the shape, from an activation and two earlier layers.
BLOCKS = {
    "conv": lambda wf, f, x, y: units.Conv(wf, n_kernels=2, **WINDOW, activation=f)(x),
    "depthwise": lambda wf, f, x, y: units.Conv(
        wf, n_kernels=2, kx=3, ky=3, padding=2, dilation=2, groups=2, activation=f
    )(x),
    "tied": lambda wf, f, x, y: units.Deconv(wf, average=False, activation=f).tie(
        conv := units.Conv(wf, n_kernels=3, **WINDOW)(x)
    )(conv),
    "concat": lambda wf, f, x, y: units.Conv(wf, n_kernels=2, **WINDOW, groups=2)(
        units.Concat(wf)(x, y, x)
    ),
    "cutter": lambda wf, f, x, y: units.Cutter(wf, padding=(0, 2, 0, 3))(
        units.Concat(wf, axis=1)(x, y)
    ),
    "add": lambda wf, f, x, y: units.Add(wf, activation=f)(x, y),
    "multiply": lambda wf, f, x, y: units.Multiply(wf)(x, y),
    "activation": lambda wf, f, x, y: units.Activation(wf, activation=f)(x),
    "average": lambda wf, f, x, y: units.AvgPooling(wf, **WINDOW)(x),
    "max-abs": lambda wf, f, x, y: units.MaxAbsPooling(wf, **WINDOW)(x),
    "layer norm": lambda wf, f, x, y: units.LayerNorm(wf, epsilon=0.1, activation=f)(x),
    "response norm": lambda wf, f, x, y: units.LocalResponseNorm(wf, n=3, alpha=0.5)(x),
    "batch norm": lambda wf, f, x, y: units.BatchNorm(wf, epsilon=0.1, activation=f)(x),
    "dropout": lambda wf, f, x, y: units.Dropout(wf, ratio=0.2)(x),
    "depooling": lambda wf, f, x, y: units.Depooling(wf)(
        pooling := units.StochasticPooling(wf, kx=2, ky=2)(x), pooling
    ),
}
DRAWING, MIXING = ("dropout", "depooling"), ("batch norm",)


def random_net(seed, *, without=()):
    random = np.random.default_rng(seed)
    wf = StandardWorkflow(input_shape=SHAPE, normalization="none", dtype="float64", **brief(RUN))
    made = [wf.input]
    for name in random.permutation([name for name in BLOCKS if name not in without])[:8]:
        count, sources = len(wf.layers), (made[i] for i in random.integers(len(made), size=2))
        made.append(BLOCKS[name](wf, str(random.choice(list(ACTIVATIONS))), *sources))
        is_frozen = bool(random.random() < 0.3)
        for layer in wf.layers[count:]:
            layer.frozen = is_frozen
    ends = [x for x in made if not any(x in layer.sources for layer in wf.layers)]
    joined = units.Concat(wf)(*ends, made[1])
    units.All2All(wf, outputs=3)(units.GlobalAvgPooling(wf)(joined))
    return wf


def weights_of(wf):
    return weights.copy(weights.state(wf.layers))


def torch_logits(layers, tensors, images, *, training):
    outputs = {layers[0]: torch.tensor(images)}
    for layer in layers[1:]:
        kind, inputs = type(layer).__name__, [outputs[source] for source in layer.sources]
        own = {name: tensors[array] for name, array in layer.state().items()}
        x, finish = inputs[0], ACTIVATIONS[layer.activation]
        if kind == "BatchNorm":
            line = (own[name] for name in ("running_mean", "running_variance", "scale", "shift"))
            measures = training and not layer.frozen
            y = functional.batch_norm(x.flatten(0, 2), *line, measures, eps=layer.epsilon)
            y = finish(y.reshape(x.shape))
        elif kind == "LayerNorm":
            y = finish(functional.layer_norm(x, [2], own["scale"], own["shift"], layer.epsilon))
        elif kind == "LocalResponseNorm":
            y = functional.local_response_norm(x.movedim(3, 1), 3, 1.5, k=2).movedim(1, 3)
        else:
            y = torch_output(kind, layer.settings(), inputs, own, layer.output.shape)
        outputs[layer] = y
    return y


@pytest.mark.parametrize("seed", range(8))
def test_two_fits_with_short_minibatches_follow_pytorch(seed):
    wf = random_net(seed, without=DRAWING)
    wf.predict(IMAGES[:1])  # This draws the weights.
    arrays = weights.state(wf.layers)
    tensors = {array: torch.tensor(array.numpy()) for array in arrays.values()}
    trained = weights.by_name(layer for layer in wf.layers if not layer.frozen).values()
    optimizer = torch.optim.SGD([tensors[array].requires_grad_() for array in trained], RATE)
    for start in [*range(0, SAMPLES, BATCH)] * 3:
        rows = slice(start, start + BATCH)
        logits = torch_logits(wf.layers, tensors, IMAGES[rows], training=True)
        optimizer.zero_grad()
        functional.cross_entropy(logits, torch.tensor(LABELS[rows])).backward()
        optimizer.step()

    for epochs in (2, 1):
        wf.fit(IMAGES, LABELS, validation=(-IMAGES[:7], LABELS[:7]), epochs=epochs, shuffle=False)
    for name, array in arrays.items():
        np.testing.assert_allclose(array.numpy(), tensors[array].detach(), 0, 1e-9, err_msg=name)
    expected = torch_logits(wf.layers, tensors, IMAGES, training=False).softmax(1).detach()
    np.testing.assert_allclose(wf.predict(IMAGES), expected, 0, 1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_ranks_and_accumulation_change_nothing(seed):
    """The last step has one sample, so one rank has none."""

    def trained(**settings):
        wf = random_net(seed, without=MIXING)
        wf.fit(IMAGES, LABELS, epochs=2, **settings)
        return weights_of(wf)

    alone = trained()
    for other in trained(accumulate=4), *run_in_threads(2, lambda group: trained(workers=group)):
        for name, values in alone.items():
            np.testing.assert_allclose(other[name], values, 0, 1e-12, err_msg=name)


@pytest.mark.parametrize("seed", range(3))
def test_ranks_resume_exactly_and_the_model_loads(seed, tmp_path):
    def run(group):
        whole, begun, resumed = (random_net(seed) for _ in range(3))
        settings = {"workers": group, "accumulate": 2}
        whole.fit(IMAGES, LABELS, epochs=2, **settings)
        begun.fit(IMAGES, LABELS, out=tmp_path, **settings)
        resumed.fit(IMAGES, LABELS, epochs=2, out=tmp_path, resume=True, **settings)
        np.testing.assert_equal(weights_of(resumed), weights_of(whole))
        return whole.predict(IMAGES)

    predictions = run_in_threads(2, run)
    loaded = jarilo.load(tmp_path).predict(IMAGES, batch_size=2, backend="numpy")
    np.testing.assert_allclose(predictions, [loaded] * 2, 0, 1e-12)
