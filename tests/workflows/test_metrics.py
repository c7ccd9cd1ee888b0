"""Metrics equal scikit-learn's, in a fit and in `evaluate`, in the users' labels and units."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sk

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.data import Dataset, Split
from jarilo.units import All2All, Conv
from tests.workflows.nets import QUIET, Spy, dense, fitted

RANDOM = np.random.default_rng(0)
# Few distinct rows, so that scores tie.
X = RANDOM.integers(0, 3, (103, 4)).astype(float)
STILL = {"lr": 0, "dtype": "float64"}
AVERAGED = {
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "f1": sk.f1_score,
    "iou": sk.jaccard_score,
}


def exact(outputs):
    """Its sums do not round, so equal rows tie wherever they lie in a minibatch."""
    workflow = StandardWorkflow(
        input_shape=4, normalization="none", batch_size=8, epochs=1, **QUIET
    )
    layer = All2All(workflow, outputs=outputs, include_bias=False)(workflow.input)
    layer.weights.assign(np.random.default_rng(1).integers(-99, 99, (outputs, 4)) / 128)
    return workflow


def averaged(truth, guess):
    return {name: f(truth, guess, average="macro", zero_division=0) for name, f in AVERAGED.items()}


def check(workflows, inputs, targets, expected):
    """In the history of each rank, and by `evaluate`."""
    for workflow in workflows:
        found = {name: workflow.result[f"test_{name}"] for name in expected}
        assert found == pytest.approx(expected, rel=1e-9)
    found = workflows[0].evaluate(inputs, targets, batch_size=7)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize(("workers", "present"), [(1, 5), (1, 3), (3, 4)])
def test_labels(workers, present):
    names = np.array(["ant", "bee", "cat", "dog", "eel"])
    labels, held = names[np.arange(103) % 5], names[RANDOM.integers(0, present, 103)]
    wanted = [*AVERAGED, "accuracy", "auc", "top_2_accuracy", "recall:bee", "auc:cat", "f1:ant"]
    run = {"test": (X, held), "metrics": wanted, "accumulate": 2, **STILL}
    workflows = fitted(workers, lambda: exact(5), X, labels, **run)
    shares = workflows[0].predict(X)
    guess = names[shares.argmax(1)]
    areas = [
        sk.roc_auc_score(held == name, x)
        for name, x in zip(names[:present], shares.T, strict=False)
    ]
    expected = averaged(held, guess) | {
        "loss": sk.log_loss(held, shares, labels=names),
        "accuracy": sk.accuracy_score(held, guess),
        "balanced_accuracy": sk.balanced_accuracy_score(held, guess),
        "top_2_accuracy": sk.top_k_accuracy_score(held, shares, k=2, labels=names),
        "auc": np.mean(areas) if present < 5 else sk.roc_auc_score(held, shares, multi_class="ovr"),
        "auc:cat": areas[2],
        "recall:bee": sk.recall_score(held == "bee", guess == "bee"),
        "f1:ant": sk.f1_score(held == "ant", guess == "ant"),
    }
    check(workflows, X, held, expected)


def test_classes_that_tie():
    workflow, labels = dense(4), np.arange(103) % 7 % 4
    workflow.fit(X, labels, **STILL)
    for array in workflow.parameters().values():
        array.assign(0)
    found, shares = workflow.evaluate(X, labels, metrics="top_2_accuracy, auc"), workflow.predict(X)
    assert found["top_2_accuracy"] == sk.top_k_accuracy_score(labels, shares, k=2)
    assert (found["auc"], found["accuracy"]) == (0.5, np.mean(labels == 0))


def test_tags():
    tags = (RANDOM.uniform(size=(103, 3)) < [0.5, 0.2, 0.05]).astype(int)
    run = {"test": (X, tags), "metrics": [*AVERAGED, "auc", "recall:1"], **STILL}
    workflows = fitted(2, lambda: dense(loss="binary_cross_entropy"), X, tags, **run)
    shares = workflows[0].predict(X)
    own = {
        "auc": sk.roc_auc_score(tags, shares),
        "recall:1": sk.recall_score(tags[:, 1], shares[:, 1] > 0.5),
    }
    check(workflows, X, tags, averaged(tags, shares > 0.5) | own)


@pytest.mark.parametrize("loss", ["mse", "mae"])
def test_values_are_scored_in_their_own_units(loss):
    values = np.column_stack(
        [1e6 + 300 * X[:, 0] + RANDOM.normal(size=103), X[:, 1] / 50, np.full(103, 7)]
    )
    run = {"test": (X, values), "metrics": ["mae", "mse", "rmse", "r2"], "dtype": "float64"}
    workflows = fitted(2, lambda: dense(loss=loss), X, values, **run)
    guess = workflows[0].predict(X)
    error = sk.mean_squared_error(values, guess)
    own = {"mae": sk.mean_absolute_error(values, guess), "r2": sk.r2_score(values, guess)}
    check(workflows, X, values, {"mse": error, "rmse": error**0.5, **own})


def test_pixels_that_are_ignored_count_for_nothing():
    def net():
        workflow = StandardWorkflow(input_shape=(3, 4, 2), ignore_label=255, epochs=1, **QUIET)
        Conv(workflow, n_kernels=3, kx=1, ky=1)(workflow.input)
        return workflow

    def ignored(truth, shares):
        assert shares.shape == (*truth.shape, 3)
        return np.mean(truth == 255)

    images, masks = (
        RANDOM.normal(size=(9, 3, 4, 2)),
        RANDOM.choice(np.uint8([0, 1, 2, 255]), (9, 3, 4)),
    )
    workflows = fitted(
        2, net, images, masks, test=(images, masks), metrics=[*AVERAGED, ignored], **STILL
    )
    truth, shares = masks[masks != 255], workflows[0].predict(images)[masks != 255]
    own = {"accuracy": np.mean(truth == shares.argmax(1)), "loss": sk.log_loss(truth, shares)}
    check(
        workflows,
        images,
        masks,
        averaged(truth, shares.argmax(1)) | own | {"ignored": np.mean(masks == 255)},
    )


def test_a_function_gets_the_users_labels_and_the_predictions():
    def kappa(truth, shares):
        return sk.cohen_kappa_score(truth, np.array(["no", "yes"])[shares.argmax(1)])

    labels = np.where(X[:, 0] > 1, "yes", "no")
    run = {"test": (X, labels), "metrics": [kappa, sk.log_loss], "dtype": "float64"}
    workflows = fitted(3, lambda: dense(1, loss="binary_cross_entropy"), X, labels, **run)
    shares = workflows[0].predict(X)
    check(
        workflows,
        X,
        labels,
        {"kappa": kappa(labels, shares), "log_loss": sk.log_loss(labels, shares)},
    )

    pinball, values = partial(sk.mean_pinball_loss, alpha=0.9), 100 + 5 * X[:, 0]
    workflows = fitted(1, lambda: dense(1), X, values, test=(X, values), metrics=pinball, **STILL)
    check(workflows, X, values, {"mean_pinball_loss": pinball(values, workflows[0].predict(X))})


def test_with_no_other_set_the_training_pass_is_scored(device):
    workflow, labels = exact(2), X[:, 0] + RANDOM.normal(size=103) > 1
    (record,) = workflow.fit(X, labels, metrics=["auc"], lr=0, backend=device)
    assert record["train_auc"] == pytest.approx(sk.roc_auc_score(labels, workflow.predict(X)[:, 1]))


def test_such_a_pass_resumes_whole(tmp_path):
    labels, run = (
        X[:, 0] + RANDOM.normal(size=103) > 1,
        {"metrics": ["auc"], "lr": 0, "out": tmp_path},
    )
    workflow = exact(2)
    Spy(workflow, lambda loader: loader.step == 8 and 1 / 0)
    with pytest.raises(ZeroDivisionError):
        workflow.fit(X, labels, snapshot_every=5, **run)
    (record,) = (workflow := exact(2)).fit(X, labels, resume=True, **run)
    assert record["train_auc"] == pytest.approx(sk.roc_auc_score(labels, workflow.predict(X)[:, 1]))


def test_an_undefined_metric_is_not_recorded():
    workflow, ones = dense(2), np.ones(103, int)
    (record,) = workflow.fit(X, X[:, 0] // 2, test=(X, ones), metrics=["auc"])
    assert "test_auc" not in record and "train_auc" not in record
    assert np.isnan(workflow.evaluate(X, ones)["auc"])


def test_evaluate_weights_the_loss_and_changes_nothing(tmp_path):
    workflow, labels, weights = dense(), X[:, 0].astype(int), RANDOM.uniform(size=103)
    workflow.fit(X, labels, metrics=["top_2_accuracy", lambda truth, shares: 1])
    workflow.save(tmp_path / "model.safetensors")
    model, shares = jarilo.load(tmp_path / "model.safetensors"), workflow.predict(X)
    found = model.evaluate(X, labels, sample_weight=weights, backend="numpy")
    assert found["loss"] == pytest.approx(
        sk.log_loss(labels, shares, sample_weight=weights), rel=1e-5
    )
    assert found["top_2_accuracy"] == workflow.evaluate(X, labels)["top_2_accuracy"]
    data = Dataset(Split(X[:5], labels[:5]), test=Split(X, labels))
    assert workflow.evaluate(data) == workflow.evaluate(X, labels)
    assert workflow.evaluate(list(zip(X, labels, strict=True))) == workflow.evaluate(X, labels)
    np.testing.assert_array_equal(workflow.predict(X), shares)


def test_a_net_that_was_never_fitted_is_evaluated_as_it_is():
    workflow = StandardWorkflow(input_shape=4, **QUIET)
    All2All(workflow, outputs=3)(workflow.input)
    labels = workflow.predict(X).argmax(1)
    assert workflow.evaluate(X, labels)["accuracy"] == 1
    assert workflow.encoding is None


@pytest.mark.parametrize(
    ("outputs", "metrics", "cause"),
    [
        (3, ["acuracy"], "there is no metric 'acuracy': there are accuracy, "),
        (3, ["top_0_accuracy"], "no metric 'top_0_accuracy'"),
        (3, [7], "must be names or functions, not 7"),
        (3, ["r2"], "r2 does not fit these targets, for which there are accuracy, "),
        (1, ["auc"], "auc does not fit these targets, for which there are rmse, "),
        (3, ["recall:7"], "recall:7 names none of the classes 0, 1, 2"),
        (3, {"price": ["f1"]}, "metrics names 'price'"),
        (3, [lambda y, p: 0, lambda y, p: 1], "two of the scores would be named lambda"),
    ],
)
def test_a_bad_metric_is_refused_before_the_first_step(outputs, metrics, cause):
    workflow = dense(outputs)
    Spy(workflow, lambda loader: pytest.fail("it has begun"))
    with pytest.raises(JariloError, match=cause):
        workflow.fit(X, X[:, 0], metrics=metrics)


def test_evaluate_refuses_what_it_cannot_score():
    workflow = dense()
    workflow.fit(X, X[:, 0])
    with pytest.raises(JariloError, match="label 5 is none of the classes"):
        workflow.evaluate(X, np.full(103, 5))
    with pytest.raises(JariloError, match="103 inputs but 5 targets"):
        workflow.evaluate(X, X[:5, 0])
    with pytest.raises(JariloError, match="with no targets"):
        workflow.evaluate(X)
    with pytest.raises(JariloError, match=r"f1_score got targets of shape \(103,\), and what pred"):
        workflow.evaluate(X, X[:, 0], metrics=[sk.f1_score])
    with pytest.raises(JariloError, match=r"must return one number, not shape \(103,\)"):
        workflow.evaluate(X, X[:, 0], metrics=[lambda y, p: y])
