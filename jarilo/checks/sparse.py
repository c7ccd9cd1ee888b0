"""The row for the product that skips zeros, which only CPUs choose, and only for larger sizes."""

from jarilo.checks.case import Case, Results, Trial
from jarilo.devices import Array, KernelDevice
from jarilo.ops import Epilogue, Matmul
from jarilo.ops.tuning import Choice

_ROWS, _COLUMNS, _DEPTH = 19, 37, 71


def _sparse_products(trial: Trial) -> Results:
    a = trial.normal(_ROWS, _DEPTH).numpy().clip(0)
    b = trial.normal(_DEPTH, _COLUMNS).numpy()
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
            product.compute()
    return {"output": outs[0].numpy(), "weights' gradient": outs[1].numpy()}


CASES = [Case("sparse products", _sparse_products, primary=True)]
