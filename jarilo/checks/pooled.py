"""The row for convolutions that are fused with their poolings. On numpy they stay apart."""

import numpy as np

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.units import Conv, GlobalAvgPooling, MaxPooling
from jarilo.workflows import StandardWorkflow

_SHAPE = (9, 11, 2)


def _two_stages(trial: Trial) -> Results:
    workflow = StandardWorkflow(input_shape=_SHAPE, backend=trial.device, dtype=trial.dtype)
    x = Conv(workflow, n_kernels=17, kx=3, ky=3, padding=1, activation="relu")(workflow.input)
    x = MaxPooling(workflow, kx=2, ky=2)(x)
    x = Conv(workflow, n_kernels=19, kx=3, ky=3, padding=1, activation="leaky_relu")(x)
    GlobalAvgPooling(workflow)(MaxPooling(workflow, kx=2, ky=2, ceil_mode=False)(x))
    inputs, labels = trial.random.standard_normal((3, *_SHAPE)), np.array([0, 7, 18])
    workflow.fit(inputs, labels, epochs=1, batch_size=2, optimizer="sgd", lr=0.5, progress=False)
    return {name: array.numpy() for name, array in workflow.parameters().items()}


CASES = [Case("convolutions fused with poolings", _two_stages, SINGLE, primary=True)]
