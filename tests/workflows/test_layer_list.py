"""A Veles `layers` list keeps Veles' meanings and defaults, and no setting is ignored."""

import numpy as np
import pytest
import torch

from jarilo import JariloError, StandardWorkflow, load
from jarilo.workflows.veles.layer_types import TYPES
from tests.units.layers import oracles

RANDOM = np.random.default_rng(0)
IMAGES, LABELS = RANDOM.standard_normal((12, 8, 8, 2)), np.array([2, 5, 9] * 4)
KERNELS = {"n_kernels": 4, "kx": 3, "ky": 3}
SOFTMAX = {"type": "softmax", "->": {"output_sample_shape": 10}}


def listed(*layers, **settings):
    quiet = {"backend": "numpy", "dtype": "float64", "progress": False}
    return StandardWorkflow(input_shape=(8, 8, 2), layers=list(layers), **quiet | settings)


def test_training_follows_pytorch_with_the_rule_of_veles():
    rules = [
        {"learning_rate": 0.02, "gradient_moment": 0.9, "weights_decay_bias": 0.1, "l1_vs_l2": 0.3},
        {"factor_ortho": 0.2, "weights_decay": 0.01, "learning_rate_bias": 0.3},
        {},
    ]
    wf = listed(
        {"type": "conv_relu", "->": KERNELS, "<-": rules[0]},
        {"type": "max_pooling", "->": {"kx": 4, "ky": 4}},
        {"type": "all2all_tanh", "output_sample_shape": 6, "weights_transposed": True, **rules[1]},
        SOFTMAX,
    )
    wf.fit(IMAGES, LABELS, steps=1, seed=1)
    arrays = list(wf.parameters().values())
    assert [array.shape for array in arrays] == [(4, 18), (4,), (16, 6), (6,), (3, 6), (3,)]

    def values():
        return [x.numpy().T if x is arrays[2] else x.numpy() for x in arrays]

    twins = [oracles.VelesRule(x) for x in values()]
    for _ in range(3):
        w = [torch.tensor(twin.weights, requires_grad=True) for twin in twins]
        x = oracles.torch_conv(torch.tensor(IMAGES), w[0], 3, 3, (0, 0, 0, 0), (1, 1)) + w[1]
        x = torch.max_pool2d(torch.log1p(x.exp()).permute(0, 3, 1, 2), 4, ceil_mode=True)
        x = 1.7159 * torch.tanh(0.6666 * (x.permute(0, 2, 3, 1).flatten(1) @ w[2].T + w[3]))
        labels = torch.tensor([0, 1, 2] * 4)
        torch.nn.functional.cross_entropy(x @ w[4].T + w[5], labels).backward()
        for index, twin in enumerate(twins):
            rule = {"weights_decay": 0.00005} | rules[index // 2]
            twin.step(w[index].grad.numpy(), oracles.bias_settings(rule) if index % 2 else rule)
    wf.fit(IMAGES, LABELS, steps=3)
    for ours, twin in zip(values(), twins, strict=True):
        np.testing.assert_allclose(np.atleast_2d(ours), twin.weights, rtol=1e-9)
    assert (wf.classes.tolist(), wf.settings.batch_size) == ([2, 5, 9], 100)


@pytest.mark.parametrize("name", [name for name in TYPES if name != "softmax"])
def test_every_type_trains_and_is_saved(name, tmp_path):
    given = {"output_sample_shape": 5, "factor": 2, "dropout_ratio": 0.5, "padding": (1, 0, 0, 1)}
    needed = {key: (KERNELS | given)[key] for key in TYPES[name].needed}
    pooling = [{"type": "max_pooling", "kx": 2, "ky": 2}] * (name == "depooling")
    first = {"type": "conv", **KERNELS, "padding": 2}
    wf = listed(first, *pooling, {"type": name, "->": needed}, SOFTMAX)
    history = wf.fit(IMAGES, LABELS, epochs=40)
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    wf.save(tmp_path / "model")
    again = load(tmp_path / "model").predict(IMAGES, backend="numpy")
    np.testing.assert_allclose(again, wf.predict(IMAGES), rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("tanh", lambda x: 1.7159 * np.tanh(0.6666 * x)),
        ("relu", lambda x: np.log(1 + np.exp(x))),
        ("str", lambda x: x * (x > 0)),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("log", lambda x: np.log(x + np.sqrt(x * x + 1))),
    ],
)
def test_activations_have_the_meanings_of_veles(name, function):
    np.testing.assert_allclose(
        listed({"type": f"activation_{name}"}).predict(IMAGES), function(IMAGES), rtol=1e-9
    )


def test_initial_weights_have_the_spreads_of_veles():
    wf = listed(
        {"type": "conv_str", **KERNELS},
        {"type": "conv", **KERNELS},
        {"type": "conv", **KERNELS, "weights_stddev": 0.7},
        {"type": "all2all_sigmoid", "output_sample_shape": 84, "weights_filling": "gaussian"},
        SOFTMAX,
    )
    wf.fit(IMAGES, LABELS, steps=1)
    spreads = [layer.weights_stddev for layer in wf.layers[1:]]
    assert spreads == pytest.approx([0.05, 1 / 60, 0.7, 0.1 / 3, (10 / 87) ** 0.5])


def test_targets_size_the_last_layer():
    wf = listed({"type": "all2all"}, loss_function="mse")
    wf.fit(IMAGES, IMAGES[:, :3, 0], steps=1)
    assert wf.predict(IMAGES).shape == (12, 3, 2)
    wf = listed({"type": "all2all", "output_sample_shape": 3})
    wf.fit(IMAGES, LABELS, steps=1)
    assert (wf.classes, wf.predict(IMAGES).shape) == (None, (12, 1))


@pytest.mark.parametrize("switch", ["need_gradient_weights", "apply_gradient"])
def test_a_layer_can_be_held_still(switch):
    wf = listed({"type": "conv", **KERNELS, "<-": {switch: False}}, SOFTMAX)
    wf.fit(IMAGES, LABELS, steps=1)
    before = [array.numpy() for array in wf.parameters().values()]
    wf.fit(IMAGES, LABELS, steps=1)
    same = map(np.array_equal, before, (array.numpy() for array in wf.parameters().values()))
    assert list(same) == [True, True, False, False]


def test_an_autoencoder_ties_each_decoder_to_its_encoder():
    conv = {"type": "conv", **KERNELS, "include_bias": False}
    pooling = {"type": "maxabs_pooling", "kx": 2, "ky": 2}
    deconv = {"type": "deconv", "unsafe_padding": True}
    wf = listed(conv, pooling, conv, deconv, {"type": "depooling"}, deconv | {"learning_rate": 0})
    _, outer, pool, inner, first, depooling, second = wf.layers
    assert (first.weights, second.weights) == (inner.weights, outer.weights)
    assert depooling.input_offset is pool.input_offset
    assert wf.predict(IMAGES).shape == IMAGES.shape
    before = outer.weights.numpy(), inner.weights.numpy()
    wf.fit(IMAGES, steps=1)
    assert np.array_equal(outer.weights.numpy(), before[0])
    assert not np.array_equal(inner.weights.numpy(), before[1])


def test_a_run_resumes_with_the_resized_layer(tmp_path):
    layers = {"type": "dropout", "dropout_ratio": 0.2}, SOFTMAX | {"gradient_moment": 0.9}
    whole = listed(*layers)
    whole.fit(IMAGES, LABELS, epochs=4)
    listed(*layers).fit(IMAGES, LABELS, epochs=2, out=tmp_path)
    resumed = listed(*layers)
    resumed.fit(IMAGES, LABELS, epochs=4, out=tmp_path, resume=True)
    assert resumed.result["weights_sha256"] == whole.result["weights_sha256"]


def test_other_optimizers_take_rates_and_refuse_the_rest():
    wf = listed(SOFTMAX | {"learning_rate": 0})
    wf.fit(IMAGES, LABELS, steps=1)
    before = wf.predict(IMAGES)
    wf.fit(IMAGES, LABELS, steps=1, optimizer="adamw")
    assert np.array_equal(wf.predict(IMAGES), before)
    with pytest.raises(JariloError, match=r"All2All has gradient_moment .* but not lans"):
        listed(SOFTMAX | {"gradient_moment": 0.9}).fit(IMAGES, LABELS, optimizer="lans")


CONV = {"type": "conv", **KERNELS}
REFUSED = {
    "one or more dicts": [],
    r'layers\[1\]: it must be a dict with a "type"': [CONV, "softmax"],
    "did you mean conv_relu": [{"type": "conv_rleu"}],
    "no counterpart of Veles' LSTM": [{"type": "LSTM"}],
    "only the last layer may be a softmax": [SOFTMAX, SOFTMAX],
    "conv needs kx and ky": [{"type": "conv", "n_kernels": 2}],
    "activation_mul needs factor": [{"type": "activation_mul"}],
    "no setting 'learning_rat': did you mean learning_rate": [CONV | {"<-": {"learning_rat": 1}}],
    "no setting 'solvers'": [CONV | {"<-": {"solvers": ["adagrad"]}}],
    "no setting 'unpack_size'": [CONV | {"unpack_size": 16}],
    "depooling has no setting 'learning_rate'": [{"type": "depooling", "learning_rate": 1}],
    'learning_rate belongs under "<-"': [CONV | {"->": {"learning_rate": 1}}],
    'include_bias under "<-" may only repeat': [CONV | {"<-": {"include_bias": False}}],
    '"->" must be a dict': [CONV | {"->": [1]}],
    "gradient_moment_bias must be finite": [CONV | {"gradient_moment_bias": 2}],
    "so learning_rate_bias has no use": [CONV | {"include_bias": False, "learning_rate_bias": 1}],
    "undoes a conv, but none is left": [{"type": "deconv"}],
    "its kx is 5, but that of Conv": [CONV, {"type": "deconv", "kx": 5}],
    "learning_rate is 2.0, but 1.0 for the same weights": [
        CONV | {"learning_rate": 1},
        {"type": "deconv", "unsafe_padding": True, "learning_rate": 2},
    ],
}


@pytest.mark.parametrize("message", REFUSED)
def test_mistakes_are_named(message):
    with pytest.raises(JariloError, match=message):
        listed(*REFUSED[message])


def test_the_loss_must_fit_the_last_layer_and_the_data():
    with pytest.raises(JariloError, match="take the loss_function mse, not softmax"):
        listed(CONV, loss_function="softmax")
    with pytest.raises(JariloError, match="need one label for each sample"):
        listed(SOFTMAX).fit(IMAGES)
    with pytest.raises(JariloError, match="two or more different labels"):
        listed(SOFTMAX).fit(IMAGES, LABELS * 0)


def test_an_early_prediction_does_not_fix_the_size_of_the_last_layer():
    wf = StandardWorkflow(input_shape=2, layers=[{"type": "softmax"}], backend="numpy")
    wf.predict(np.eye(3, 2))
    wf.fit(np.eye(3, 2), [0, 2, 5], progress=False)
    assert wf.classes.tolist() == [0, 2, 5]
    assert wf.predict(np.eye(3, 2)).shape == (3, 3)
