"""A step's gradient is PyTorch's weighted mean, however the step is cut up."""

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch.nn import functional

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.units import All2All, ElementwiseEvaluator, EvaluatorHuber, EvaluatorSoftmax
from jarilo.units.losses import LOSSES
from tests.workflows.nets import QUIET, Spy, dense, fitted, level, weights_of

RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.normal(size=(23, 4)), RANDOM.choice([0, 0.5, 1, 9], 23)
LABELS = RANDOM.choice(3, 23, p=[0.7, 0.2, 0.1])
TOKENS = np.where(RANDOM.random((23, 5)) < RANDOM.random((23, 1)), -100, RANDOM.choice(3, (23, 5)))
VALUES = 2 * RANDOM.normal(size=(23, 3))
BALANCED = torch.tensor(compute_class_weight("balanced", classes=np.arange(3), y=LABELS))
# Three steps, of which the last is short.
RUN = {
    "batch_size": 10,
    "shuffle": False,
    "optimizer": "sgd",
    "momentum": 0,
    "lr": 0.1,
    "schedule": level,
}


class Poisson(ElementwiseEvaluator):
    def formula(self, y, t):
        return np.exp(y) - t * y

    def derivative(self, y, t):
        return np.exp(y) - t


def mean(each, weights):
    return each.reshape(len(each), -1).sum(1) @ weights / weights.sum()


def entropy(y, t, w):
    return mean(functional.cross_entropy(y, t, reduction="none"), w * BALANCED[t])


def per_token(y, t, _):
    return functional.cross_entropy(y.reshape(-1, 3, 5), t, torch.tensor([1, 1, 4.0]).double())


def binary(y, t, w):
    each = functional.binary_cross_entropy_with_logits(y[:, 0], t.double(), reduction="none")
    return mean(each, w * (1 + 2 * t))


# The outputs, the loss, the targets, what is given to fit, and the twin's loss.
TASKS = {
    "balanced": (
        3,
        "auto",
        LABELS,
        {"class_weight": "balanced", "sample_weight": WEIGHTS},
        entropy,
    ),
    "tokens": (
        (3, 5),
        EvaluatorSoftmax(class_axis=1, ignore_label=-100),
        TOKENS,
        {"class_weight": {2: 4}},
        per_token,
    ),
    "binary": (
        1,
        "binary_cross_entropy",
        LABELS.clip(0, 1),
        {"class_weight": {1: 3}, "sample_weight": WEIGHTS},
        binary,
    ),
    "mae": (3, "mae", VALUES, {"sample_weight": WEIGHTS}, lambda y, t, w: mean((y - t).abs(), w)),
    "huber": (
        3,
        "huber",
        VALUES,
        {"sample_weight": WEIGHTS},
        lambda y, t, w: mean(functional.huber_loss(y, t, "none"), w),
    ),
    "own": (
        3,
        Poisson,
        VALUES**2,
        {"sample_weight": WEIGHTS},
        lambda y, t, w: mean(y.exp() - t * y, w),
    ),
}


def compare(task, workers=1, rtol=1e-11, **run):
    outputs, loss, targets, given, loss_of = TASKS[task]

    def net():
        workflow = StandardWorkflow(
            input_shape=4, loss=loss, normalization="none", **QUIET, epochs=2
        )
        All2All(workflow, outputs=outputs)(workflow.input)
        return workflow

    run = {"dtype": "float64", **RUN, **given, **run}
    start = weights_of(fitted(1, net, X, targets, **{**run, "lr": 0, "backend": "numpy"})[0])
    workflow = fitted(workers, net, X, targets, **run)[0]
    w, b = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in start.values())
    twin = torch.optim.SGD([w, b], lr=0.1)
    for rows in [slice(0, 10), slice(10, 20), slice(20, 23)] * 2:
        x, t, weights = (torch.tensor(column[rows]) for column in (X, targets, WEIGHTS))
        twin.zero_grad()
        loss_of(functional.linear(x, w, b), t, weights).backward()
        twin.step()
    for found, expected in zip(weights_of(workflow).values(), (w, b), strict=True):
        np.testing.assert_allclose(found, expected.detach(), rtol=0, atol=rtol)


@pytest.mark.parametrize(("workers", "accumulate"), [(1, 1), (2, 3)])
@pytest.mark.parametrize("task", TASKS)
def test_steps_agree_with_pytorch(task, workers, accumulate):
    compare(task, workers, accumulate=accumulate)


@pytest.mark.parametrize("task", ["balanced", "tokens", "own"])
def test_replayed_steps_divide_by_their_own_counts(kernel_device, task):
    compare(task, rtol=1e-5, backend=kernel_device, dtype="float32", accumulate=2)


def test_under_compression():
    compare("tokens", 3, rtol=1e-6, compress="topk(1.0)", dense_below=0, dtype="float32")


def test_the_reported_loss_is_the_weighted_mean():
    run = {"class_weight": "balanced", "sample_weight": WEIGHTS, "test": (X, LABELS), "lr": 0}
    workflow = fitted(2, dense, X, LABELS, dtype="float64", **run)[0]
    losses, by_class = -np.log(workflow.predict(X)[range(23), LABELS]), BALANCED.numpy()[LABELS]
    assert workflow.result["train_loss"] == pytest.approx(
        np.average(losses, weights=by_class * WEIGHTS)
    )
    assert workflow.result["test_loss"] == pytest.approx(np.average(losses, weights=by_class))
    assert workflow.result["train_accuracy"] == np.mean(workflow.predict(X).argmax(1) == LABELS)


def test_only_the_validation_set_may_have_weights():
    (workflow := dense()).fit(X, LABELS, validation=(X, LABELS, WEIGHTS))
    losses = -np.log(workflow.predict(X)[range(23), LABELS])
    expected = pytest.approx(np.average(losses, weights=WEIGHTS), rel=1e-5)
    assert workflow.result["validation_loss"] == expected
    assert workflow.evaluate(X, LABELS, sample_weight=WEIGHTS)["loss"] == expected


def test_data_that_are_all_ignored_have_no_score():
    (workflow := dense(ignore_label=9)).fit(X, LABELS)
    with pytest.raises(JariloError, match="each target is ignored"):
        workflow.evaluate(X, np.full(23, 9))


@pytest.mark.parametrize(("first", "later"), [(1, 255), (255, 1)])
def test_a_later_masks_yes_may_be_1_or_255(first, later):
    masks = np.uint8(X.reshape(23, 2, 2) > 0)
    workflow = dense((2, 2), loss="binary_cross_entropy")
    workflow.fit(X, masks * first)
    scores = workflow.evaluate(X, masks * first)
    assert workflow.evaluate(X, masks * later) == scores
    assert workflow.fit(X, masks * later, lr=0)[0]["train_loss"] == pytest.approx(scores["loss"])


def test_a_rare_class_is_found_once_it_has_weight():
    labels = np.where(np.arange(1000) < 20, "fraud", "fine")
    inputs = RANDOM.normal(size=(1000, 4)) + 0.8 * (labels == "fraud")[:, np.newaxis]
    recalls = []
    for weight in (None, "balanced", {"fraud": 49}):
        (workflow := dense(2)).fit(inputs, labels, class_weight=weight, epochs=5, batch_size=100)
        recalls.append(workflow.evaluate(inputs, labels, metrics="recall:fraud")["recall:fraud"])
    assert recalls[0] < 0.3 and min(recalls[1:]) > 0.7


@pytest.mark.parametrize("loss", ["mae", "huber"])
def test_outliers_do_not_spoil_a_robust_loss(loss):
    inputs = RANDOM.normal(size=(500, 4))
    clean = 40 + 3 * inputs[:, 0]
    workflow = dense(1, loss=loss, epochs=20, batch_size=50)
    workflow.fit(inputs, clean + 1e6 * (np.arange(500) % 20 == 0))
    assert workflow.evaluate(inputs, clean)["mae"] < 0.5


def test_hubers_delta_is_in_the_targets_units(tmp_path):
    targets = np.where(np.arange(100) < 20, 1000.0, 0) + np.linspace(-1, 1, 100)
    dense(1, loss=EvaluatorHuber(delta=8)).save(tmp_path / "model.safetensors")
    workflow = jarilo.load(tmp_path / "model.safetensors")
    workflow.fit(np.zeros((100, 4)), targets, steps=300, optimizer="adamw", lr=0.1, **QUIET)
    best = targets[20:].mean() + 8 * 20 / 80
    assert workflow.predict(np.zeros((1, 4))).item() == pytest.approx(best, abs=0.02)


def test_a_model_predicts_without_its_own_loss(tmp_path, monkeypatch):
    workflow, counts = dense(1, loss=Poisson()), RANDOM.poisson(50, 23)
    workflow.fit(X, counts, epochs=60, optimizer="adamw", lr=0.1, out=tmp_path)
    assert np.exp(workflow.predict(X)).mean() == pytest.approx(counts.mean(), rel=0.02)
    assert jarilo.load(tmp_path).evaluate(X, counts, backend="numpy") == pytest.approx(
        workflow.evaluate(X, counts)
    )
    monkeypatch.delitem(LOSSES, "Poisson")
    model = jarilo.load(tmp_path)
    np.testing.assert_allclose(model.predict(X, backend="numpy"), workflow.predict(X), rtol=1e-6)
    with pytest.raises(JariloError, match="has the loss Poisson: import the module"):
        model.fit(X, counts, **QUIET)


@pytest.mark.parametrize("change", [{"class_weight": {1: 2}}, {"sample_weight": WEIGHTS + 1}])
def test_a_run_resumes_only_with_its_own_weights(tmp_path, change):
    run = {
        "class_weight": {1: 3},
        "sample_weight": WEIGHTS,
        "out": tmp_path,
        "schedule": level,
        "lr": 0.01,
    }
    dense().fit(X, LABELS, steps=2, **run)
    with pytest.raises(JariloError, match=r"the saved run has (class_weight|training data)"):
        dense().fit(X, LABELS, steps=6, resume=True, **run | change)
    (resumed := dense()).fit(X, LABELS, steps=6, resume=True, **run)
    (whole := dense()).fit(X, LABELS, steps=6, **run | {"out": None})
    assert resumed.result["weights_sha256"] == whole.result["weights_sha256"]


@pytest.mark.parametrize(
    ("outputs", "given", "cause"),
    [
        (3, {"sample_weight": WEIGHTS[1:]}, "23 inputs but 22 weights"),
        (3, {"sample_weight": -WEIGHTS}, "sample 1 has a negative weight"),
        (3, {"class_weight": "balance"}, "class_weight must be one of balanced"),
        (3, {"class_weight": [1, 2, 3]}, "a dict by label"),
        (3, {"class_weight": {7: 2}}, "names 7, which is none of the classes 0, 1, 2"),
        (3, {"class_weight": {0: -1}}, "class_weight of 0 must be finite and at least 0"),
        (3, {"class_weight": {0: 0, 1: 0, 2: 0}}, "the train set counts for nothing"),
        (3, {"sample_weight": WEIGHTS * 1e-60}, "the train set has a weight of 9e-60"),
        (1, {"class_weight": "balanced"}, "class_weight needs classes"),
        (1, {"ignore_label": 0, "loss": "binary_cross_entropy"}, "needs labels and cross_entropy"),
        (1, {"ignore_label": 0}, "ignore_label needs labels"),
        (3, {"loss_weights": {"price": 2}}, "loss_weights names 'price'"),
        (3, {"loss_weights": {"output": 0}}, "all loss_weights are 0"),
        (3, {"validation_split": 0.1}, "give fit validation="),
        (1, {"loss": ElementwiseEvaluator}, "it needs a formula"),
    ],
)
def test_bad_input_is_refused_before_the_first_step(outputs, given, cause):
    weights = {"sample_weight": given.get("sample_weight")}
    with pytest.raises(JariloError, match=cause):
        workflow = dense(outputs, **{name: x for name, x in given.items() if name not in weights})
        Spy(workflow, lambda loader: pytest.fail("it has begun"))
        workflow.fit(X, LABELS, **weights)


def test_a_pixels_label_that_is_out_of_range_is_refused():
    with pytest.raises(JariloError, match="ignore_label"):
        dense((5, 3)).fit(X, TOKENS)
