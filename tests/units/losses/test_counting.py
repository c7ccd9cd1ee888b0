"""What a loss counts divides its sum: pixels, tokens and weights, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from jarilo import Array, JariloError
from jarilo.units.losses import ElementwiseEvaluator, EvaluatorBCE, EvaluatorMSE, EvaluatorSoftmax
from tests.units.layers.rig import close, normal, ran

RANDOM = np.random.default_rng(0)
SAMPLE_WEIGHTS = np.array([2, 0, 1, 0.5, 3])


def evaluated(evaluator, output, **arrays):
    for name, values in {"output": output.detach(), **arrays}.items():
        setattr(evaluator, name, Array(values))
    if evaluator.counts != "samples":
        counts = evaluator.count_of(evaluator.targets.numpy(), arrays.get("sample_weights"))
        evaluator.count = Array([counts.sum()])
    return ran(evaluator)


def check(evaluator, output, loss):
    loss.backward()
    close(evaluator.err_output, output.grad.numpy())
    assert evaluator.scores(5)["loss"] == pytest.approx(loss.item(), rel=1e-12)


def tensor(*shape):
    return torch.tensor(normal(*shape).numpy(), requires_grad=True)


@pytest.mark.parametrize(("smoothing", "weighted"), [(0, False), (0.2, False), (0, True)])
@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 4), -1), ((5, 3, 2, 4), -1), ((5, 4, 3, 2), 1), ((5, 3, 4, 2), -2)]
)
def test_cross_entropy_over_any_axis_leaves_ignored_labels_out(shape, axis, smoothing, weighted):
    logits = tensor(*shape)
    labels = RANDOM.integers(-1, 4, np.delete(shape, axis), np.int32)
    labels[1], labels[2] = -1, 3
    weights = {"class_weights": np.array([1, 0, 2.5, 7])} if weighted else {}
    evaluator = EvaluatorSoftmax(class_axis=axis, ignore_label=-1, label_smoothing=smoothing)
    evaluated(evaluator, logits, labels=labels, **weights)
    loss = functional.cross_entropy(
        logits.movedim(axis, 1),
        torch.tensor(labels).long(),
        *map(torch.tensor, weights.values()),
        ignore_index=-1,
        label_smoothing=smoothing,
    )
    check(evaluator, logits, loss)
    hits = logits.detach().numpy().argmax(axis) == labels
    assert evaluator.scores(5)["accuracy"] == hits[labels >= 0].mean()


def test_sample_and_class_weights_multiply():
    logits, labels = tensor(5, 6, 3), RANDOM.integers(0, 3, (5, 6), np.int32)
    by_class = np.array([1, 4, 0.5])
    weights = {"sample_weights": SAMPLE_WEIGHTS, "class_weights": by_class}
    evaluator = evaluated(EvaluatorSoftmax(label_smoothing=0.1), logits, labels=labels, **weights)
    each = functional.cross_entropy(
        logits.movedim(2, 1), torch.tensor(labels).long(), reduction="none", label_smoothing=0.1
    )
    both = torch.tensor(SAMPLE_WEIGHTS[:, None] * by_class[labels])
    check(evaluator, logits, (each * both).sum() / both.sum())


def test_tags_are_weighted_for_each_channel():
    logits, tags = tensor(5, 3), RANDOM.integers(0, 2, (5, 3)).astype(float)
    by_class = np.array([[1, 1, 2], [3, 5, 0.5]])
    weights = {"sample_weights": SAMPLE_WEIGHTS, "class_weights": by_class}
    evaluator = evaluated(EvaluatorBCE(), logits, target=tags, **weights)
    both = torch.tensor(SAMPLE_WEIGHTS[:, None] * np.where(tags, by_class[1], by_class[0]))
    loss = functional.binary_cross_entropy_with_logits(
        logits, torch.tensor(tags), both, reduction="sum"
    )
    check(evaluator, logits, loss / both.mean(1).sum())


def test_a_formula_and_its_derivative_make_a_loss():
    class LogCosh(ElementwiseEvaluator):
        def formula(self, y, t):
            return np.log(np.cosh(y - t))

        def derivative(self, y, t):
            return np.tanh(y - t)

    y, t = tensor(5, 3, 2), normal(5, 3, 2, seed=1).numpy()
    evaluator = evaluated(LogCosh(), y, target=t, sample_weights=SAMPLE_WEIGHTS)
    each = (y - torch.tensor(t)).cosh().log().sum((1, 2))
    check(evaluator, y, each @ torch.tensor(SAMPLE_WEIGHTS) / SAMPLE_WEIGHTS.sum())


def test_a_step_with_nothing_to_count_has_no_gradient():
    evaluator = EvaluatorSoftmax(ignore_label=-1)
    evaluated(evaluator, tensor(5, 2, 3), labels=np.full((5, 2), -1, np.int32))
    assert not evaluator.err_output.numpy().any()
    assert evaluator.scores(5) == {"loss": 0, "accuracy": 0}


def test_weights_need_their_count():
    evaluator = EvaluatorMSE()
    evaluator.output, evaluator.target = normal(5, 1), normal(5, 1)
    evaluator.sample_weights = Array(SAMPLE_WEIGHTS)
    with pytest.raises(JariloError, match="divides by a step's weights: set count"):
        ran(evaluator)


def test_the_name_of_a_loss_cannot_be_taken():
    with pytest.raises(JariloError, match="there is a loss 'mse' already"):
        type("Own", (EvaluatorMSE,), {"kind": "mse"})
