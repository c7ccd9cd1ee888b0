"""The row for the pass that fuses units and lets Arrays share memory. It leaves numpy alone."""

import numpy as np

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.units import Activation, Add, All2All
from jarilo.workflows import StandardWorkflow

_WIDTH = 19  # of every layer, so that they share their programs


def _residual_net(trial: Trial) -> Results:
    workflow = StandardWorkflow(input_shape=_WIDTH, backend=trial.device, dtype=trial.dtype)
    x = All2All(workflow, outputs=_WIDTH, activation="tanh")(workflow.input)
    for _ in range(2):
        branch = Activation(workflow, activation="tanh")(All2All(workflow, outputs=_WIDTH)(x))
        x = Add(workflow, activation="tanh")(x, All2All(workflow, outputs=_WIDTH)(branch))
    All2All(workflow, outputs=_WIDTH)(x)
    inputs, labels = trial.random.standard_normal((_WIDTH, _WIDTH)), np.arange(_WIDTH)
    workflow.fit(inputs, labels, epochs=1, batch_size=7, optimizer="sgd", lr=0.1, progress=False)
    learnt = {name: array.numpy() for name, array in workflow.parameters().items()}
    return {**learnt, "predictions": workflow.predict(inputs)}


CASES = [Case("fusion and shared memory", _residual_net, SINGLE)]
