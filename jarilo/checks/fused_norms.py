"""The row for BatchNorms that add, pair up, fold into a product, or pass errors while frozen."""

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.model import weights
from jarilo.units import Add, All2All, BatchNorm, Layer
from jarilo.workflows import StandardWorkflow

_WIDTH = 19  # of every layer, so that they share their programs


def _one_step(trial: Trial) -> Results:
    """Only one, since normalizing few samples soon magnifies any rounding."""
    workflow = StandardWorkflow(input_shape=_WIDTH, backend=trial.device, dtype=trial.dtype)

    def normalized(x: Layer, activation: str | None = None) -> Layer:
        norm = BatchNorm(workflow, activation=activation, momentum=0.5)
        return norm(All2All(workflow, outputs=_WIDTH)(x))

    x = normalized(normalized(workflow.input, "relu"), "relu")
    x.frozen = True
    x = Add(workflow, activation="relu")(normalized(x), normalized(x))
    All2All(workflow, outputs=_WIDTH)(Add(workflow, activation="relu")(normalized(x), x))
    inputs, labels = trial.random.standard_normal((_WIDTH, _WIDTH)), np.arange(_WIDTH)
    workflow.fit(inputs, labels, steps=1, batch_size=7, optimizer="sgd", lr=0.1, progress=False)
    learnt = weights.copy(weights.learnt(workflow.layers))
    return {**learnt, "predictions": workflow.predict(inputs)}


CASES = [Case("fused batch norms", _one_step, ("float32",))]
