"""The rows for the optimizers, the units before them, and the learning-rate schedule."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.devices import Array, pack
from jarilo.errors import DivergenceError
from jarilo.units.rates import LearningRateAdjust, WarmupConstantDecay
from jarilo.units.updates import OPTIMIZERS, GradientAccumulator, GradientClipper

# The last tensor has more than one chunk in either kernel shape.
_SHAPES = ((1,), (37,), (5, 3, 7), (29, 293))
_RATES = [0.1, 0.02, 0.03, 0.05]
_DECAYS = {"weights_decay": [0, 0, 0.1, 0.2]}
_BOUNDS = {"lower_bound": 3.0, "upper_bound": 50.0}
_TRANSPOSED = {"weights_transposed": [False, False, True, False]}

# A row for each optimizer, with settings that reach all of its code.
_SETTINGS: dict[str, dict[str, Any]] = {
    "sgd": {
        **{"weights_decay": 0.1, "l1_vs_l2": 0.3, "gradient_moment": [0.9, 0, 0.5, 0.9]},
        **{"factor_ortho": 0.2, **_TRANSPOSED, "accumulate_gradient": True},
        **{"acc_alpha": 0.7, "acc_beta": 0.4, "gd_alpha": 0.5, "gd_beta": 0.6},
    },
    "adamw": _DECAYS,
    "lamb": {**_DECAYS, **_BOUNDS, "rescale_grad": 0.5, "clip_gradient": 0.4},
    "lans": {**_DECAYS, **_BOUNDS, "clip_gradient": 0.2},
    "muon": {**_DECAYS, **_TRANSPOSED, "momentum": 0.8},
}


def _steps(
    optimizer: str,
    settings: Mapping[str, Any],
    trial: Trial,
    *,
    halves: Sequence[int] = (),
    scales: Sequence[float] = (1, 1),
    sizes: Sequence[float] = (1, 1, 1, 1),
) -> Results:
    """A step for each of `scales`, which multiply the gradients. `sizes` multiply the weights.

    `halves` are float16 tensors.
    """
    update = OPTIMIZERS[optimizer](None, learning_rate=_RATES, **settings)
    dtypes = [np.float16 if index in halves else trial.dtype for index in range(len(_SHAPES))]
    update.weights, update.gradients = (
        [Array(trial.normal(*s).numpy().astype(t)) for s, t in zip(_SHAPES, dtypes, strict=True)]
        for _ in range(2)
    )
    for weight, size in zip(update.weights, sizes, strict=True):
        weight.mem[...] *= size
    pack(update.weights[1:])
    pack(update.gradients[1:])
    adjust = LearningRateAdjust(None, schedule=WarmupConstantDecay(8, 0.25), dtype=trial.dtype)
    adjust.add_gd_unit(update)
    adjust.initialize(trial.device)
    update.initialize(trial.device)
    for scale in scales:
        for gradient in update.gradients:
            # Not `assign`: after an upload to part of a buffer, Oclgrind forgets the rest.
            gradient.mem[...] = trial.random.uniform(-1, 1, gradient.shape) * scale
        adjust.run()
        update.run()
    with suppress(DivergenceError):  # What it held back shows in the results.
        update.check_finite()
    state = {name: value for name, value in update.state().items() if isinstance(value, Array)}
    weights = {f"weights/{index}": array for index, array in enumerate(update.weights)}
    return {name: array.numpy() for name, array in (weights | state).items()}


def _accumulate_and_clip(trial: Trial, *, halves: Sequence[int] = ()) -> Results:
    """Steps of three minibatches: one that is clipped, one that is not, and extreme ones."""
    dtypes = [np.float16 if index in halves else trial.dtype for index in range(len(_SHAPES))]
    gradients = [Array.zeros(shape, dtype) for shape, dtype in zip(_SHAPES, dtypes, strict=True)]
    pack(gradients[1:])
    accumulator, clipper = GradientAccumulator(None), GradientClipper(None, max_norm=5.0)
    accumulator.gradients = clipper.gradients = gradients
    accumulator.step_ended = False
    accumulator.initialize(trial.device)
    clipper.initialize(trial.device)
    results: Results = {}
    for scale in (1, 0.01) if halves else (1, np.inf, 0.01, 1e-30, 1e38):
        for accumulator.step_ended in (False, False, True):
            for gradient in gradients:
                gradient.mem[...] = trial.random.uniform(-1, 1, gradient.shape) * scale
            accumulator.run()
        clipper.run()
        results |= {f"{scale}/gradients/{i}": array.numpy() for i, array in enumerate(gradients)}
    return results


CASES = [
    Case("accumulation and clipping", _accumulate_and_clip, primary=True),
    Case(
        "accumulation and clipping with float16",
        partial(_accumulate_and_clip, halves=(1, 3)),
        SINGLE,
    ),
    Case(
        "lamb update on tiny, zero and huge gradients",
        partial(_steps, "lamb", {}, scales=(1e-30, 0, 1e18)),
        SINGLE,
    ),
    Case(
        "lans update with bounds and a decaying norm",
        partial(
            _steps,
            "lans",
            {"lower_bound": "auto", "upper_bound": "auto", "norm_decay": 0.5},
            scales=(0, 1, 0.1, np.nan, 0.1, 0, 3),
        ),
    ),
    *(
        Case(f"{name} update", partial(_steps, name, settings), primary=True)
        for name, settings in _SETTINGS.items()
    ),
    *(
        Case(f"{name} update with float16", partial(_steps, name, settings, halves=(1, 3)), SINGLE)
        for name, settings in _SETTINGS.items()
    ),
    *(
        Case(
            f"{name} update after NaN",
            partial(_steps, name, settings, scales=(1, np.nan, 1)),
            SINGLE,
        )
        for name, settings in _SETTINGS.items()
    ),
    Case(
        "lans update on zero, tiny and huge gradients",
        partial(_steps, "lans", _SETTINGS["lans"], scales=(0, 1e-25, 3e38)),
    ),
    Case(
        "lans update on tiny and huge weights",
        partial(_steps, "lans", _DECAYS, sizes=(1e30, 1e-25, 1e-30, 1e20)),
    ),
]
