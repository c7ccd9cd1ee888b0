"""Label smoothing, binary cross-entropy, and the evaluators of several ranks."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from jarilo import Array, JariloError
from jarilo.units import EvaluatorBCE, EvaluatorMSE, EvaluatorSoftmax
from tests.units.layers.rig import close, normal, ran

LABELS = np.int32([1, 0, 0, 1, 1])


def evaluated(kind, output, settings=None, **arrays):
    evaluator = kind(None, **settings or {})
    for name, values in {"output": output, **arrays}.items():
        setattr(evaluator, name, Array(values))
    return ran(evaluator)


def check(evaluator, logits, loss):
    loss.backward()
    close(evaluator.err_output, logits.grad.numpy())
    assert evaluator.scores(5)["loss"] == pytest.approx(loss.item(), rel=1e-12)


def test_smoothed_softmax_agrees_with_pytorch():
    x = torch.tensor(normal(5, 4).mem, requires_grad=True)
    evaluator = evaluated(EvaluatorSoftmax, x.detach(), {"label_smoothing": 0.2}, labels=LABELS)
    loss = functional.cross_entropy(x, torch.tensor(LABELS).long(), label_smoothing=0.2)
    check(evaluator, x, loss)


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("width", [1, 3])
def test_binary_cross_entropy_agrees_with_pytorch(width, smoothing):
    x = torch.tensor(normal(5, width).mem * [[1], [1], [3], [900], [-900]], requires_grad=True)
    target = LABELS[:, None] * 1.0 if width == 1 else np.random.default_rng(0).random((5, 3))
    given = {"labels": LABELS} if width == 1 else {"target": target}
    evaluator = evaluated(EvaluatorBCE, x.detach(), {"label_smoothing": smoothing}, **given)
    truth = torch.tensor(target * (1 - smoothing) + smoothing / 2)
    check(evaluator, x, functional.binary_cross_entropy_with_logits(x, truth, reduction="sum") / 5)
    right = (x.detach().numpy() > 0) == (target > 0.5)
    assert evaluator.scores(5)["accuracy"] == pytest.approx(right.mean())


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "either target or labels"),
        ({"labels": LABELS, "target": np.ones((5, 2))}, "not both"),
        ({"labels": LABELS}, "labels serve one output, not 2"),
        ({"target": np.ones((5, 3))}, "target has shape"),
    ],
)
def test_binary_targets_that_do_not_fit_are_refused(given, cause):
    with pytest.raises(JariloError, match=cause):
        evaluated(EvaluatorBCE, np.ones((5, 2)), **given)


@pytest.mark.parametrize("kind", [EvaluatorSoftmax, EvaluatorBCE, EvaluatorMSE])
def test_ranks_add_up_to_the_whole_minibatch(kind):
    output = normal(5, 3).mem
    name, truth = ("labels", LABELS) if kind is EvaluatorSoftmax else ("target", np.eye(5, 3))
    whole, errors, totals = evaluated(kind, output, **{name: truth}), [], 0
    for start, rows in ((0, 3), (3, 2), (5, 0)):
        own = {name: np.roll(truth, -start, 0), "global_rows": np.int32([5])}
        rank = evaluated(kind, np.roll(output, -start, 0), valid_rows=np.int32([rows]), **own)
        assert not rank.err_output.mem[rows:].any()
        errors.append(rank.err_output.mem[:rows])
        totals += rank.totals.mem.sum(0)
    close(np.concatenate(errors), whole.err_output.mem)
    close(totals, whole.totals.mem.sum(0))
