"""The row for whole training steps."""

import numpy as np

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.units import (
    Add,
    All2All,
    Conv,
    MaxPooling,
)
from jarilo.workflows import StandardWorkflow


def _whole_steps(trial: Trial) -> Results:
    workflow = StandardWorkflow(input_shape=(5, 4, 1))
    fork = Conv(workflow, n_kernels=3, kx=2, ky=2, activation="tanh")(workflow.input)
    branch = Conv(workflow, n_kernels=3, kx=1, ky=1)(fork)
    All2All(workflow, outputs=3)(MaxPooling(workflow, kx=2, ky=2)(Add(workflow)(fork, branch)))
    history = workflow.fit(
        trial.random.standard_normal((11, 5, 4, 1)),
        np.arange(11) % 3,
        epochs=2,
        batch_size=4,
        optimizer="sgd",
        lr=0.1,
        compress="topk(0.5)",
        backend=trial.device,
        dtype=trial.dtype,
        progress=False,
    )
    losses = np.array([record["train_loss"] for record in history], trial.dtype)
    return {"losses": losses, **{name: x.numpy() for name, x in workflow.parameters().items()}}


CASES = [Case("whole training steps", _whole_steps, SINGLE)]
