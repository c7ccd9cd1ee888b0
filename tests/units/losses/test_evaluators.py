"""The evaluators on numpy, against PyTorch. The table of cases ties devices to numpy."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from jarilo import Array, JariloError, Workflow
from jarilo.units import EvaluatorMSE, EvaluatorSoftmax
from tests.units.layers.rig import NUMPY, close, normal, ran


def integers(*values):
    return Array(np.array(values, np.int32))


def softmax(logits, labels, **settings):
    evaluator = EvaluatorSoftmax(Workflow(), **settings)
    evaluator.output, evaluator.labels = Array(np.array(logits, float)), integers(*labels)
    return evaluator


def mse(shape=(5, 3, 2), **settings):
    evaluator = EvaluatorMSE(Workflow(), **settings)
    evaluator.output, evaluator.target = normal(*shape), normal(*shape, seed=1)
    return evaluator


@pytest.mark.parametrize("rows", [5, 3, 1])
@pytest.mark.parametrize("mean", [True, False])
@pytest.mark.parametrize("loss", ["softmax", "mse"])
def test_loss_and_gradient_match_pytorch(loss, mean, rows):
    labels = [2, 0, 6, 6, 1]
    if loss == "softmax":
        evaluator = softmax(400 * normal(5, 7).numpy(), labels, mean=mean)
    else:
        evaluator = mse(mean=mean)
    evaluator.valid_rows = integers(5)
    ran(evaluator).reset()  # The spare rows now hold an old error.
    evaluator.valid_rows.assign(rows)
    y = torch.tensor(evaluator.output.numpy(), requires_grad=True)
    evaluator.output.mem[rows:] = np.nan
    evaluator.run()

    if loss == "softmax":
        wanted = torch.tensor(labels[:rows])
        total = functional.cross_entropy(y[:rows], wanted, reduction="sum")
        metric = {"accuracy": (y[:rows].argmax(1) == wanted).double().mean().item()}
    else:
        wanted = torch.tensor(evaluator.target.numpy()[:rows])
        total = functional.mse_loss(y[:rows], wanted, reduction="sum") / 2
        metric = {"rmse": functional.mse_loss(y[:rows], wanted).sqrt().item()}
    (total / (rows if mean else 1)).backward()
    close(evaluator.err_output, y.grad.numpy())
    assert evaluator.scores(rows) == pytest.approx({"loss": total.item() / rows, **metric})


def test_scores_add_up_over_minibatches_until_reset():
    evaluator = softmax([[0, 0], [np.log(3), 0]], [1, 0])
    evaluator.valid_rows = integers(2)
    ran(evaluator).valid_rows.assign(1)
    evaluator.run()
    tie, hit = np.log(2), np.log(4 / 3)  # A tie goes to the first class, so it is a miss.
    assert evaluator.scores(3) == pytest.approx({"loss": (2 * tie + hit) / 3, "accuracy": 1 / 3})
    evaluator.reset()
    assert evaluator.scores(1)["loss"] == 0


@pytest.mark.parametrize("label", [-1, 2])
def test_a_row_with_no_class_has_no_loss_and_no_gradient_and_is_a_miss(label):
    evaluator = ran(softmax([[0, 0], [5, 1]], [0, label]))
    close(evaluator.err_output, [[-0.25, 0.25], [0, 0]])
    assert evaluator.scores(2) == pytest.approx({"loss": np.log(2) / 2, "accuracy": 0.5})


def test_accuracy_is_exactly_the_share_of_hits(device):
    evaluator = softmax([[1, 0]] * 10, [0] * 10)
    evaluator.initialize(device)
    for hits in range(11):
        labels = np.int32([0] * hits + [1, -1, 2] * 4)[:10]
        evaluator.labels.assign(labels)
        evaluator.reset()
        evaluator.run()
        assert evaluator.scores(10)["accuracy"] == (labels == 0).mean()


def test_a_masked_class_is_harmless_and_a_nan_is_a_miss():
    masked = ran(softmax([[0, -np.inf, 0]], [0]))
    close(masked.err_output, [[-0.5, 0, 0.5]])
    assert masked.scores(1)["loss"] == pytest.approx(np.log(2))
    scores = ran(softmax([[np.nan, 0]], [0])).scores(1)
    assert np.isnan(scores["loss"]) and scores["accuracy"] == 0


@pytest.mark.parametrize("rows", [0, -1])
def test_no_valid_rows(rows):
    evaluator = mse()
    evaluator.valid_rows = integers(rows)
    assert not ran(evaluator).err_output.numpy().any()
    assert not evaluator.totals.numpy().any()


def test_target_units_scale_the_rmse_alone():
    plain, scaled = ran(mse()), mse()
    scaled.target_units = normal(3, 2, seed=2)
    close(ran(scaled).err_output, plain.err_output.numpy())
    differences = (plain.output.numpy() - plain.target.numpy()) * scaled.target_units.numpy()
    expected = {"loss": plain.scores(5)["loss"], "rmse": np.sqrt(np.mean(differences**2))}
    assert scaled.scores(5) == pytest.approx(expected)


@pytest.mark.parametrize(("output", "target"), [((5, 1), (5,)), ((5, 6), (5, 3, 2, 1))])
def test_a_flat_sample_stands_for_a_shaped_one(output, target):
    evaluator = mse(output)
    evaluator.target = normal(*target)
    expected = (evaluator.output.numpy() - evaluator.target.numpy().reshape(output)) / 5
    close(ran(evaluator).err_output, expected)


@pytest.mark.parametrize(
    ("loss", "name", "value", "cause"),
    [
        ("softmax", "labels", None, "labels must be set"),
        ("softmax", "labels", Array(np.array([0, 1], np.int64)), "int32, not int64"),
        ("softmax", "labels", integers(0, 1, 1), r"shape \(2,\)"),
        ("softmax", "output", integers(1, 2), "float32 or float64"),
        ("softmax", "output", normal(0, 2), "no samples"),
        ("softmax", "batch_size", 1, "link valid_rows"),
        ("softmax", "mean", "no", "mean must be"),
        ("mse", "valid_rows", 3, "valid_rows must be an Array"),
        ("mse", "valid_rows", Array(), "valid_rows is still empty"),
        ("mse", "valid_rows", Array(np.array([3.0])), "one int32"),
        ("mse", "valid_rows", integers(3, 3), "one int32"),
        ("mse", "target", normal(5, 2, 3), "target has shape"),
        ("mse", "target", normal(6, 5), "target has shape"),
        ("mse", "target", Array(np.ones((5, 3, 2), np.float32)), "target holds float32"),
        ("mse", "target_units", normal(5), "6 values"),
    ],
)
def test_bad_input_is_refused_by_name(loss, name, value, cause):
    evaluator = mse() if loss == "mse" else softmax([[0, 1], [1, 0]], [0, 1])
    setattr(evaluator, name, value)
    with pytest.raises(JariloError, match=f"^{evaluator.name}: .*{cause}"):
        evaluator.initialize(NUMPY)


def test_scores_that_cannot_be_given():
    with pytest.raises(JariloError, match=r"^EvaluatorMSE: .*before it is initialized"):
        mse().scores(5)
    with pytest.raises(JariloError, match=r"^EvaluatorMSE: samples must be at least 1"):
        ran(mse()).scores(0)
