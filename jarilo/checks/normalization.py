"""The rows for normalizing layers, dropout and the cross-entropies' options."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.checks.layers import SINGLE
from jarilo.devices import Array, Shape
from jarilo.units import (
    BatchNorm,
    Dropout,
    EvaluatorBCE,
    EvaluatorSoftmax,
    Layer,
    LayerNorm,
    LocalResponseNorm,
    Minibatch,
)

_RESULTS = (
    *("output", "running_mean", "running_variance"),
    *("err_input", "gradient_scale", "gradient_shift"),
)


def _count(value: int) -> Array:
    return Array(np.array([value], np.int32))


def _layer(
    trial: Trial, kind: Callable[..., Layer], shape: Shape, *, blend: bool = False, **settings: Any
) -> Results:
    """Training steps on all rows, on some and on none, and then an evaluation."""
    layer = kind(None, **settings)
    layer.input = Array(2 * trial.normal(*shape).mem + 3)
    layer.minibatch = minibatch = Minibatch(seed=2**40 + 5)
    layer.initialize(trial.device)
    for name in layer.parameter_names():
        getattr(layer, name).assign(trial.normal(shape[-1]))
    factors: dict[str, Any] = {"err_input_alpha": 0.5, "err_input_beta": -2.0} if blend else {}
    unit = layer.gradient_unit(None, layer, **factors)
    unit.err_output, unit.err_input = trial.normal(*shape), trial.normal(*shape)
    unit.initialize(trial.device)
    results = {}
    for turn, rows in enumerate((shape[0], shape[0] - 2, 0, shape[0])):
        minibatch.training = turn < 3
        minibatch.valid_rows.assign(rows)
        minibatch.position.assign([turn, 3 * turn])
        layer.run()
        unit.run()
        for name in _RESULTS:
            if array := getattr(layer, name, None) or getattr(unit, name, None):
                results[f"{name} {turn}"] = array.numpy()
    return results


def _row(name: str, *arguments: Any, primary: bool = False, **settings: Any) -> Case:
    """A kernel file's primary row proves its float64."""
    dtypes = Case.dtypes if primary else SINGLE
    return Case(name, lambda trial: _layer(trial, *arguments, **settings), dtypes, primary)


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
    _row("batch norm, images", BatchNorm, (7, 13, 11, 11), activation="relu", primary=True),
    _row("batch norm, wide vectors", BatchNorm, (9, 77), activation="gelu", blend=True),
    _row("layer norm", LayerNorm, (5, 13, 77), activation="tanh", blend=True, primary=True),
    _row("response norm", LocalResponseNorm, (3, 2, 5, 19), alpha=0.1, primary=True),
    _row("response norm, any power", LocalResponseNorm, (5, 3), n=8, alpha=2, beta=0.6, blend=True),
    _row("dropout", Dropout, (5, 3, 25), ratio=0.3, blend=True, primary=True),
    Case("softmax evaluator, smoothed", partial(_entropy, kind=EvaluatorSoftmax, width=67)),
    Case("binary evaluator, targets", partial(_entropy, kind=EvaluatorBCE, width=67)),
    Case("binary evaluator, labels", partial(_entropy, kind=EvaluatorBCE, width=1)),
]
