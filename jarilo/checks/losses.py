"""The rows for the losses."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.devices import Array, Shape
from jarilo.units.losses import (
    ElementwiseEvaluator,
    Evaluator,
    EvaluatorBCE,
    EvaluatorHuber,
    EvaluatorMAE,
    EvaluatorMSE,
    EvaluatorSoftmax,
)

_ROWS = 5


def _evaluate(trial: Trial, evaluator: Evaluator, classes: Shape | None) -> Results:
    """With `classes`, the shape of the class weights or (), everything has a weight."""
    evaluator.valid_rows, evaluator.global_rows = (
        Array(np.array([0], np.int32)),
        Array(np.array([11], np.int32)),
    )
    if classes is not None:
        evaluator.weight, evaluator.count = 0.3, Array(np.full(1, 12.5, trial.dtype))
        evaluator.sample_weights = Array(np.array([2, 0, 1, 0.5, 3], trial.dtype))
        evaluator.class_weights = Array(np.abs(trial.normal(*classes))) if classes else None
    evaluator.initialize(trial.device)
    results = {}
    for rows in (_ROWS, 0, 3):
        evaluator.valid_rows.assign(rows)
        evaluator.run()
        results[f"err_output of {rows} rows"] = evaluator.err_output.numpy()
    totals = evaluator.totals.numpy().reshape(_ROWS, -1, 4).sum(1)
    return results | {f"totals {column}": x for column, x in enumerate(totals.T)}


def _softmax(trial: Trial, *, shape: Shape, axis: int = -1, weighted: bool = False) -> Results:
    evaluator = EvaluatorSoftmax(label_smoothing=0.1 * weighted, class_axis=axis)
    logits = 30 * trial.normal(_ROWS, *shape).mem
    logits[0], classes = 500, logits.shape[axis]  # ties
    hits = logits.argmax(axis)
    labels = np.where(trial.random.random(hits.shape) < 0.5, hits, (hits + 1) % classes)
    labels.flat[2::7] = -1
    evaluator.output, evaluator.labels = Array(logits), Array(labels.astype(np.int32))
    return _evaluate(trial, evaluator, (classes,) if weighted else None)


def _values(
    trial: Trial, *, make: Callable[[], ElementwiseEvaluator], shape: Shape, weighted: bool
) -> Results:
    evaluator = make()
    evaluator.output, evaluator.target = trial.normal(_ROWS, *shape), trial.normal(_ROWS, *shape)
    evaluator.target_units = Array(np.abs(trial.normal(*shape)))
    return _evaluate(trial, evaluator, () if weighted else None)


def _binary(trial: Trial, *, shape: Shape, weighted: bool) -> Results:
    evaluator = EvaluatorBCE(label_smoothing=0.1)
    evaluator.output = Array(30 * trial.normal(_ROWS, *shape).mem)
    if shape == (1,):
        evaluator.labels = Array(np.array([1, 0, -1, 1, 0], np.int32))
    else:
        evaluator.target = Array(trial.random.random((_ROWS, *shape)).astype(trial.dtype))
    return _evaluate(trial, evaluator, (2, shape[-1]) if weighted else None)


CASES = [
    Case("softmax evaluator", partial(_softmax, shape=(10,))),
    Case("softmax evaluator, many classes", partial(_softmax, shape=(257,))),
    Case("softmax evaluator, tokens", partial(_softmax, shape=(3, 67), weighted=True)),
    Case("softmax evaluator, pixels", partial(_softmax, shape=(13, 79, 3), weighted=True)),
    Case("softmax evaluator, classes first", partial(_softmax, shape=(3, 5, 7), axis=1)),
    Case("mse evaluator", partial(_values, make=EvaluatorMSE, shape=(9, 11), weighted=False)),
    Case("mse evaluator, long", partial(_values, make=EvaluatorMSE, shape=(4099,), weighted=True)),
    Case("mae evaluator", partial(_values, make=EvaluatorMAE, shape=(37,), weighted=True)),
    Case(
        "huber evaluator",
        partial(_values, make=partial(EvaluatorHuber, delta=0.7), shape=(37,), weighted=False),
    ),
    Case("binary evaluator, targets", partial(_binary, shape=(23, 3), weighted=True)),
    Case("binary evaluator, labels", partial(_binary, shape=(1,), weighted=False)),
]
