"""What follows from a layer's declarations, for classes that a user might write."""

import inspect

import numpy as np
import pytest

from jarilo import JariloError, StandardWorkflow, check_layer, load, validation
from jarilo.random import Purpose, Stream
from jarilo.units import (
    All2All,
    Conv,
    Elementwise,
    Filling,
    GradientUnit,
    Layer,
    parameter,
    setting,
)
from tests.workflows.nets import QUIET, blobs


@pytest.fixture(autouse=True)
def own_classes(monkeypatch):
    monkeypatch.setattr(Layer, "classes", Layer.classes.copy())


class Mix(Layer):
    force_numpy = True
    width = setting(validation.integer, 2)
    mixer = parameter(
        "matrix", lambda x: (x.input.shape[1], x.width), fill=lambda _: Filling("gaussian", 0.5)
    )
    steps = parameter("statistic", lambda _: (1,), fill=0)

    def output_shape(self):
        return self.input.shape[0], self.width

    def numpy_run(self):
        self.steps.assign(self.steps.mem + bool(self.minibatch.training))
        self.output.assign(self.input.mem @ self.mixer.mem)


class GDMix(GradientUnit, of=Mix):
    force_numpy = True

    def numpy_run(self):
        self.gradient_mixer.assign(self.input.mem.T @ self.err_output.mem)
        if self.need_err_input:
            self.blend_err_input(self.err_output.mem @ self.mixer.mem.T)


class Elu(Elementwise):
    alpha = setting(validation.number, 1.0, above=0)

    def formula(self, x):
        return np.where(x > 0, x, self.alpha * np.expm1(np.minimum(x, 0)))

    def derivative(self, x):
        return np.where(x > 0, 1, self.alpha * np.exp(np.minimum(x, 0)))


def mixing(frozen=False, **settings):
    wf = StandardWorkflow(input_shape=4, batch_size=10, epochs=1, **QUIET | settings)
    mix = Mix(wf, width=5)(Elu(wf, alpha=0.5)(All2All(wf, outputs=6)(wf.input)))
    mix.frozen = frozen
    All2All(wf, outputs=3)(mix)
    return wf, mix


def test_a_declared_parameter_is_checked_decays_and_is_saved(tmp_path):
    assert len(check_layer(Mix, (5, 3), settings={"width": 4}, backend="numpy")) == 3
    wf, _ = mixing(optimizer="sgd", weights_decay=0.1)
    wf.fit(*blobs())
    update = wf["SGDUpdate"]
    decays = dict(zip(update.tensor_names, update.weights_decay, strict=True))
    assert (decays["Mix.mixer"], decays["All2All.bias"]) == (0.1, 0) and "Mix.steps" not in decays
    wf.save(tmp_path / "model")
    again = load(tmp_path / "model")
    assert (again["Mix"].width, again["Elu"].alpha, again["Mix"].steps.numpy()) == (5, 0.5, 3)
    np.testing.assert_allclose(again.predict(blobs()[0]), wf.predict(blobs()[0]), atol=1e-6)


def test_it_is_drawn_by_the_seed_and_errors_pass_it_while_frozen():
    drawn = []
    for seed in (1, 1, 2):
        wf, mix = mixing(frozen=True, seed=seed)
        wf.predict(blobs()[0])
        before, first = mix.mixer.numpy(), wf.layers[1].weights.numpy()
        wf.fit(*blobs())
        assert np.array_equal(mix.mixer.numpy(), before)
        assert not np.array_equal(wf.layers[1].weights.numpy(), first)
        drawn.append(before)
    assert np.array_equal(*drawn[:2]) and not np.isin(*drawn[1:]).any()


@pytest.mark.parametrize("kind", ["uniform", "gaussian"])
def test_a_large_filling_reads_its_stream_in_order(kind):
    stream, count = Stream(3, Purpose.WEIGHTS), 70_001
    whole = stream.normal(count) if kind == "gaussian" else 2 * stream.uniform(count) - 1
    assert np.array_equal(Filling(kind, 1).draw((count,), np.float64, stream), whole)


def test_a_formula_serves_every_backend(device):
    assert check_layer(Elu, (5, 7), settings={"alpha": 0.5}, backend=device)


def test_a_wrong_derivative_is_found():
    class Wrong(Elu):
        def derivative(self, x):
            return 1

    with pytest.raises(JariloError, match="err_input gives a slope"):
        check_layer(Wrong, (5, 7), backend="numpy")


def test_settings_are_keywords():
    assert inspect.signature(Conv).parameters["sliding"].default == 1
    with pytest.raises(JariloError, match="Elu: alpha must be finite and above 0"):
        Elu(None, alpha=-1)
    with pytest.raises(JariloError, match=r"Elu: .*unexpected keyword argument 'beta'"):
        Elu(None, beta=1)


def test_a_subclass_has_its_own_name_and_keywords_and_is_not_fused():
    class Pointwise(Conv):
        def __init__(self, wf, *, width):
            super().__init__(wf, n_kernels=width, kx=1, ky=1)
            self.width = width

    assert (Pointwise.saved_name(), Pointwise.fuses) == ("user.Pointwise", None)
    assert Pointwise(None, width=3).settings() == {"width": 3}
    assert type("Conv", (Layer,), {}) is not Layer.classes["Conv"] is Conv
