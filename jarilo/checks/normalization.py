"""The rows for normalizing layers and dropout."""

from collections.abc import Callable
from typing import Any

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.checks.layers import BLEND
from jarilo.devices import Array, Shape
from jarilo.units import (
    BatchNorm,
    Dropout,
    Layer,
    LayerNorm,
    LocalResponseNorm,
    Minibatch,
)

_RESULTS = (
    *("output", "running_mean", "running_variance"),
    *("err_input", "gradient_scale", "gradient_shift"),
)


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
    unit = layer.gradient_unit(None, layer, **BLEND if blend else {})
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


CASES = [
    _row("batch norm, images", BatchNorm, (7, 13, 11, 11), activation="relu", primary=True),
    _row("batch norm, wide vectors", BatchNorm, (9, 77), activation="gelu", blend=True),
    _row("layer norm", LayerNorm, (5, 13, 77), activation="tanh", blend=True, primary=True),
    _row("response norm", LocalResponseNorm, (3, 2, 5, 19), alpha=0.1, primary=True),
    _row("response norm, any power", LocalResponseNorm, (5, 3), n=8, alpha=2, beta=0.6, blend=True),
    _row("dropout", Dropout, (5, 3, 25), ratio=0.3, blend=True, primary=True),
]
