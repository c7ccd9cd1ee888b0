"""The rows for the product that skips zeros, which only CPUs choose, and only for larger sizes."""

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.devices import Array, KernelDevice
from jarilo.ops import Epilogue, Matmul
from jarilo.ops.tuning import Choice

_ROWS, _COLUMNS, _DEPTH = 19, 37, 71


def _products(trial: Trial, *, infinite: bool = False) -> Results:
    """Zero times infinity is NaN, which must also pass the ReLU."""
    a, b = trial.normal(_ROWS, _DEPTH).numpy().clip(0), trial.normal(_DEPTH, _COLUMNS).numpy()
    b[40, 3] = np.inf if infinite else 1
    outs = [trial.normal(_ROWS, _COLUMNS) for _ in range(2)]
    biased = Epilogue(bias=trial.normal(_COLUMNS), activation="relu")
    blended = Epilogue(alpha=0.5, beta=2.0)
    for product in (
        Matmul(Array(a), Array(b.T.copy()), outs[0], biased, transpose_b=True, sparse_a=True),
        Matmul(Array(a.T.copy()), Array(b), outs[1], blended, transpose_a=True, sparse_a=True),
    ):
        if isinstance(device := trial.device, KernelDevice):
            method = "sparse" if device.traits.vector(trial.dtype) > 1 else "dense"
            for launch in product.plan_as(Choice(method, {}), device):
                launch()
        else:
            with np.errstate(invalid="ignore"):
                product.compute()
    return {"output": outs[0].numpy(), "weights' gradient": outs[1].numpy()}


CASES = [
    Case("sparse products", _products, primary=True),
    Case("not finite: zero times infinity", lambda trial: _products(trial, infinite=True)),
]
