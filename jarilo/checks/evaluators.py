"""The rows for the evaluators."""

from functools import partial

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.devices import Array
from jarilo.units import EvaluatorBCE, EvaluatorMSE, EvaluatorSoftmax
from jarilo.units.losses.evaluator import Evaluator


def _count(value: int) -> Array:
    return Array(np.array([value], np.int32))


def _evaluate(trial: Trial, evaluator: Evaluator) -> Results:
    evaluator.valid_rows = _count(evaluator.output.shape[0])
    evaluator.initialize(trial.device)
    evaluator.run()
    whole = evaluator.err_output.numpy()
    evaluator.valid_rows.assign(3)
    evaluator.run()
    totals = {f"totals {column}": x for column, x in enumerate(evaluator.totals.numpy().T)}
    return {"err_output": whole, "short err_output": evaluator.err_output.numpy(), **totals}


def _softmax(trial: Trial, *, classes: int) -> Results:
    evaluator = EvaluatorSoftmax(None)
    logits = (30 * trial.random.standard_normal((7, classes))).astype(trial.dtype)
    labels = trial.random.integers(0, classes, 7, np.int32)
    logits[0], labels[:3] = 500, (1, logits[1].argmax(), -1)  # A tie, a hit, and no label.
    evaluator.output, evaluator.labels = Array(logits), Array(labels)
    return _evaluate(trial, evaluator)


def _mse(trial: Trial) -> Results:
    evaluator = EvaluatorMSE(None)
    evaluator.output, evaluator.target = trial.normal(5, 9, 11), trial.normal(5, 9, 11)
    evaluator.target_units = trial.normal(9, 11)
    return _evaluate(trial, evaluator)


def _entropy(trial: Trial, kind: type[EvaluatorBCE | EvaluatorSoftmax], width: int) -> Results:
    evaluator = kind(None, label_smoothing=0.1)
    evaluator.output = Array(30 * trial.normal(7, width).mem)
    if isinstance(evaluator, EvaluatorBCE) and width > 1:
        evaluator.target = Array(trial.random.random((7, width)).astype(trial.dtype))
    else:
        evaluator.labels = Array(np.array([1, 0, -1, 1, 0, 1, 1], np.int32))
    evaluator.valid_rows, evaluator.global_rows = _count(0), _count(11)
    evaluator.initialize(trial.device)
    results = {}
    for rows in (7, 0, 4):
        evaluator.valid_rows.assign(rows)
        evaluator.run()
        results[f"err_output of {rows} rows"] = evaluator.err_output.numpy()
    return results | {f"totals {column}": x for column, x in enumerate(evaluator.totals.numpy().T)}


CASES = [
    Case("softmax evaluator", partial(_softmax, classes=10)),
    Case("softmax evaluator, many classes", partial(_softmax, classes=257)),
    Case("mse evaluator", _mse),
    Case("softmax evaluator, smoothed", partial(_entropy, kind=EvaluatorSoftmax, width=67)),
    Case("binary evaluator, targets", partial(_entropy, kind=EvaluatorBCE, width=67)),
    Case("binary evaluator, labels", partial(_entropy, kind=EvaluatorBCE, width=1)),
]
