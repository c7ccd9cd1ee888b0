"""The rows for poolings and Depooling."""

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.checks.layers import BLEND, LayerCase
from jarilo.devices import Array
from jarilo.graph import Workflow
from jarilo.units import (
    AvgPooling,
    Depooling,
    GDDepooling,
    GlobalAvgPooling,
    MaxAbsPooling,
    MaxPooling,
    Minibatch,
    StochasticPooling,
)

POOLING_CASES = [
    LayerCase("max pooling", MaxPooling, (3, 7, 5, 19), {"kx": 2, "ky": 2}),
    LayerCase(
        "max pooling, overlapping",
        MaxPooling,
        (2, 6, 9, 3),
        {"kx": 4, "ky": 3, "sliding": (2, 1), "padding": (2, 1, 2, 1), "ceil_mode": False},
        BLEND,
    ),
    LayerCase("max-abs pooling", MaxAbsPooling, (2, 5, 7, 3), {"kx": 3, "ky": 2}, dtypes=SINGLE),
    LayerCase(
        "average pooling, overlapping",
        AvgPooling,
        (2, 8, 7, 17),
        {"kx": 2, "ky": 3, "sliding": 2, "padding": (0, 1, 0, 1), "count_padding": True},
    ),
    LayerCase(
        "average pooling, gaps",
        AvgPooling,
        (1, 5, 9, 1),
        {"kx": 2, "ky": 1, "sliding": 3, "padding": (1, 0, 1, 0)},
        BLEND,
    ),
    LayerCase("average pooling, global", GlobalAvgPooling, (3, 4, 5, 19), {}, dtypes=SINGLE),
]


def _stochastic_pooling_and_depooling(trial: Trial) -> Results:
    workflow = Workflow()
    pooling = StochasticPooling(workflow, kx=3, ky=2, sliding=(2, 1), padding=(1, 0, 0, 1))
    # Whole numbers have exact sums, so no draw falls the other way on a device.
    pooling.input = Array(trial.random.integers(-4, 4, (3, 3, 5, 19)).astype(trial.dtype))
    pooling.minibatch = Minibatch(seed=2**40 + 3)
    pooling.minibatch.position.assign([7, 5])
    pooling.initialize(trial.device)
    depooling = Depooling(workflow).tie(pooling)
    depooling.input = trial.normal(*pooling.output.shape)
    depooling.initialize(trial.device)
    unit = GDDepooling(workflow, depooling, **BLEND)
    unit.err_output, unit.err_input = (
        trial.normal(*x.shape) for x in (depooling.output, depooling.input)
    )
    unit.initialize(trial.device)

    results = {}
    for phase in ("training", "evaluating"):
        pooling.minibatch.training = phase == "training"
        for step in (pooling, depooling, unit):
            step.run()
        arrays = pooling.output, pooling.input_offset, depooling.output, unit.err_input
        for name, array in zip(("pooled", "winners", "image", "err_input"), arrays, strict=True):
            results[f"{name}, {phase}"] = array.numpy()
    return results


CASES = [
    *(case.row() for case in POOLING_CASES),
    Case("stochastic pooling and depooling", _stochastic_pooling_and_depooling),
]
