"""Several inputs and outputs, shared and frozen layers, new heads and hidden outputs."""

import numpy as np
import pytest

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.cluster import run_in_threads
from jarilo.units import Add, All2All, BatchNorm, Concat
from tests.workflows.nets import blobs, brief, dense, forked, level, pictures, weights_of

X, Y = blobs()
INPUTS = {"left": X, "right": X[:, :2] * -3}
TARGETS = {"kind": np.array(["a", "b", "c"])[Y], "price": 100 + 7 * X[:, 0]}


def two_by_two(**defaults):
    """The output `kind` is also a hidden layer."""
    wf = StandardWorkflow(input_shape={"left": 4, "right": 2}, **brief(defaults), batch_size=8)
    x = All2All(wf, outputs=8, activation="tanh")(Concat(wf)(*wf.inputs.values()))
    kind = All2All(wf, outputs=3, name="Kind")(x)
    wf.outputs = {"kind": kind, "price": All2All(wf, outputs=1, name="Price")(kind)}
    return wf


def trained(make=dense, data=(X, Y), **settings):
    wf = make()
    wf.fit(*data, **settings)
    return wf


# Several inputs and outputs


def test_each_output_is_predicted_in_its_own_units_also_after_loading(tmp_path):
    data = INPUTS, TARGETS
    wf = trained(two_by_two, data, epochs=15, lr=0.05, test=data, out=tmp_path)
    found = jarilo.load(tmp_path).predict(dict(reversed(INPUTS.items())), backend="numpy")
    assert (wf.classes["kind"][found["kind"].argmax(1)] == TARGETS["kind"]).all()
    error = np.sqrt(np.mean((found["price"][:, 0] - TARGETS["price"]) ** 2))
    assert error == pytest.approx(wf.result["test_price_rmse"], rel=1e-4)
    assert error < 0.5 * TARGETS["price"].std()


def test_two_outputs_of_each_kind_have_their_own_targets_and_weights():
    wf = dense(loss_weights={"b": 3}, class_weight={"b": {"yes": 2}}, lr=0)
    sizes = {"b": 2, "c": 1, "d": 2}
    heads = {name: All2All(wf, outputs=size)(wf.layers[1]) for name, size in sizes.items()}
    wf.outputs = {"a": wf.layers[2], **heads}
    targets = {"a": Y, "b": np.where(Y == 0, "yes", "no"), "c": X[:, :1], "d": 50 * X[:, 2:]}
    wf.fit(X, targets)
    found, is_yes = wf.predict(X), (Y == 0).astype(int)
    losses = {
        "a": -np.log(found["a"][range(30), Y]).mean(),
        "b": np.average(-np.log(found["b"][range(30), is_yes]), weights=1 + is_yes),
    }
    for name in "cd":
        errors = found[name] - targets[name]
        losses[name] = np.square(errors / targets[name].std(0)).sum(1).mean() / 2
        assert wf.result[f"train_{name}_rmse"] == pytest.approx(np.mean(errors**2) ** 0.5, rel=1e-5)
    assert {x: wf.result[f"train_{x}_loss"] for x in losses} == pytest.approx(losses, rel=1e-5)
    assert wf.result["train_loss"] == pytest.approx(sum(losses.values()) + 2 * losses["b"])


def test_kernels_train_several_outputs_as_numpy_does(kernel_device):
    ours, theirs = (
        trained(two_by_two, (INPUTS, TARGETS), backend=x) for x in (kernel_device, "numpy")
    )
    for name, values in theirs.predict(INPUTS).items():
        np.testing.assert_allclose(ours.predict(INPUTS, batch_size=3)[name], values, rtol=1e-4)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_compressed_run_with_several_outputs_resumes_exactly(workers, tmp_path):
    def fit(out, **settings):
        settings |= {"compress": "topk(0.25)", "lr": 0.02, "schedule": level, "out": tmp_path / out}
        return run_in_threads(
            workers, lambda x: trained(two_by_two, (INPUTS, TARGETS), workers=x, **settings)
        )[0]

    whole = fit("whole", epochs=2)
    fit("parts", epochs=1)
    np.testing.assert_equal(weights_of(fit("parts", epochs=2, resume=True)), weights_of(whole))


def test_workers_follow_one_with_several_outputs():
    alone = trained(two_by_two, (INPUTS, TARGETS))
    wf, *_ = run_in_threads(3, lambda x: trained(two_by_two, (INPUTS, TARGETS), workers=x))
    for score in ("train_loss", "train_kind_accuracy", "train_price_rmse"):
        assert wf.result[score] == pytest.approx(alone.result[score], rel=1e-4)


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda wf: wf.fit(X, TARGETS), r"inputs \['left', 'right'\], but the data have one"),
        (lambda wf: wf.fit(INPUTS, Y), r"outputs \['kind', 'price'\], but the data have one"),
        (lambda wf: wf.fit([X, X], TARGETS), r"inputs \['left', 'right'\]: give a dict"),
        (lambda wf: wf.predict({"left": X, "right": X[:3, :2]}), "30.* 3"),
        (lambda wf: wf.input, "take one from `inputs`"),
        (lambda wf: setattr(wf, "outputs", [wf["Kind"]]), "must be a dict"),
        (lambda wf: setattr(wf, "outputs", dict.fromkeys("ab", wf["Kind"])), "no other output"),
        (lambda wf: (All2All(wf, outputs=1)(wf["Kind"]), wf.summary()), "nothing follows All2All"),
        (lambda wf: (wf.remove(wf["Price"]), wf.summary()), "output price has been removed"),
        (lambda wf: wf.remove_head(), "name the layer"),
        (lambda wf: wf.remove_head("Price"), "nothing follows Price"),
        (lambda wf: wf.freeze("Conv*"), "no layer 'Conv\\*', only left, right"),
    ],
)
def test_mistakes_are_named(act, cause):
    with pytest.raises(JariloError, match=cause):
        act(two_by_two())


# A layer that is used twice


def siamese(**defaults):
    wf = StandardWorkflow(input_shape={"a": 4, "b": 4}, **brief(defaults), batch_size=10)
    layer, norm = All2All(wf, outputs=3, include_bias=False), BatchNorm(wf, activation="tanh")
    All2All(wf, outputs=3)(Add(wf)(*(norm(layer(x)) for x in wf.inputs.values())))
    return wf


def test_a_layer_that_is_used_twice_trains_as_in_pytorch(device, tmp_path):
    import torch

    wf = siamese(normalization="none", optimizer="sgd", momentum=0, lr=0.1, schedule=level)
    inputs = {"a": X / 50 - 1, "b": X[::-1] / 25}
    wf.save(tmp_path / "model")
    p = {name: torch.tensor(x, requires_grad=True) for name, x in weights_of(wf).items()}
    mean, variance = torch.zeros(3), torch.ones(3)
    for rows in np.split(np.arange(30), 3):
        hidden = sum(
            torch.nn.functional.batch_norm(
                torch.tensor(x[rows]).float() @ p["All2All.weights"].T,
                *(mean, variance, p["BatchNorm.scale"], p["BatchNorm.shift"], True),
            ).tanh()
            for x in inputs.values()
        )
        logits = hidden @ p["All2All#2.weights"].T + p["All2All#2.bias"]
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(Y[rows]))
        for x, gradient in zip(p.values(), torch.autograd.grad(loss, [*p.values()]), strict=True):
            x.data -= 0.1 * gradient
    wf = jarilo.load(tmp_path / "model", **brief({"batch_size": 10, "backend": device}))
    wf.fit(inputs, Y, optimizer="sgd", momentum=0, lr=0.1, schedule=level, shuffle=False)
    for name, values in weights_of(wf).items():
        np.testing.assert_allclose(values, p[name].detach(), atol=2e-5)
    np.testing.assert_allclose(wf["BatchNorm#2"].running_mean.numpy(), mean, atol=1e-5)


def test_a_second_use_must_fit_the_weights():
    wf = dense()
    with pytest.raises(
        JariloError, match=r"All2All has parameters of .*\(8, 4\).* needs .*\(8, 3\)"
    ):
        wf.layers[1](wf.layers[-1])
    assert len(wf.layers) == 3 and wf.predict(X).shape == (30, 3)


# Freezing


def test_freezing_takes_tied_layers_along():
    wf, data = forked(), pictures()
    wf.fit(*data)
    before = weights_of(wf)
    wf.freeze("Enc*")
    wf.fit(*data)
    same = {name for name, x in weights_of(wf).items() if (x == before[name]).all()}
    assert same == {"Encoder.weights", "Encoder.bias"} and wf["Deconv"].frozen
    wf.unfreeze()
    wf.fit(*data)
    assert (weights_of(wf)["Encoder.bias"] != before["Encoder.bias"]).all()


def test_a_list_of_layers_is_frozen_and_an_empty_one_is_none():
    wf = dense()
    wf.freeze([])
    wf.freeze(wf.layers[1:2])
    assert [layer.frozen for layer in wf.layers] == [False, True, False]


# A new head


@pytest.mark.parametrize(
    "remove", [lambda wf: wf.remove_head(), lambda wf: wf.remove(wf.layers[-1])]
)
def test_a_new_head_learns_other_classes_and_keeps_the_scaling(remove, tmp_path):
    trained(out=tmp_path, epochs=3)
    wf = jarilo.load(tmp_path, **brief({"batch_size": 8, "epochs": 30}))
    features = wf.predict(X, layer="All2All")
    remove(wf)
    wf.freeze()
    All2All(wf, outputs=2)(wf.layers[-1])
    assert wf.classes is None
    labels = np.where(Y == 0, "yes", "no")
    wf.fit(X[Y < 2], labels[Y < 2])
    assert (wf.classes[wf.predict(X[Y < 2]).argmax(1)] == labels[Y < 2]).all()
    np.testing.assert_allclose(wf.predict(X, layer="All2All"), features, atol=1e-6)


def test_a_new_head_may_have_another_loss():
    wf = trained(lambda: dense(label_smoothing=0.1))
    All2All(wf, outputs=1)(wf.remove_head())
    wf.fit(X, TARGETS["price"], epochs=10)
    assert np.abs(wf.predict(X)[:, 0] - TARGETS["price"]).mean() < 0.6 * TARGETS["price"].std()
    All2All(wf, outputs=1)(wf.remove_head(loss="binary_cross_entropy"))
    wf.fit(X, Y == 0)
    assert wf.classes.tolist() == [False, True]


def test_a_head_alone_gets_the_rate_of_a_new_net():
    fresh, wf = trained(steps=2), trained()
    wf.model.steps = 10**6
    features = wf.remove_head()
    wf.freeze()
    All2All(wf, outputs=3)(features)
    wf.fit(X, Y, steps=2)
    assert wf.settings.rate == fresh.settings.rate


def test_a_net_without_its_head_is_saved(tmp_path):
    wf = trained()
    features = wf.predict(X, layer=wf.layers[1])
    wf.remove_head()
    wf.save(tmp_path / "model")
    found = jarilo.load(tmp_path / "model").predict(X, batch_size=8, backend="numpy")
    np.testing.assert_array_equal(found, features)


def test_a_trained_head_keeps_its_classes_beside_a_new_one():
    wf = trained(data=(X, TARGETS["kind"]))
    before, (_, hidden, kind) = wf.predict(X), wf.layers
    wf.freeze()
    wf.outputs = {"price": All2All(wf, outputs=1)(hidden), "kind": kind}
    wf.fit(X[Y < 2], {name: x[Y < 2] for name, x in TARGETS.items()})
    np.testing.assert_array_equal(wf.predict(X)["kind"], before)
    assert wf.classes["kind"].tolist() == ["a", "b", "c"]


def test_a_new_head_is_evaluated_before_its_first_fit():
    wf, labels = trained(), (Y == 0).astype(int)
    All2All(wf, outputs=2)(wf.remove_head())
    assert wf.evaluate(X, labels)["accuracy"] == np.mean(wf.predict(X).argmax(1) == labels)


def test_other_classes_need_a_new_head():
    with pytest.raises(JariloError, match="remove_head"):
        trained().fit(X, X[:, :3])


# Hidden outputs


def test_every_layer_gives_its_output_although_it_would_be_fused(device):
    wf, (images, _) = trained(forked, pictures()), pictures()
    for label, wanted in wf.predict(images, layer=["*"]).items():
        found = wf.predict(images, layer=label, backend=device)
        assert found.shape == (27, *wf[label].output.shape[1:])
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    np.testing.assert_allclose(wf.predict(images, layer="Input").std((0, 1, 2)), 1, rtol=1e-5)
