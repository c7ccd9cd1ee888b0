"""The rows that carry infinities and NaNs, whose tests a compiler may optimize away."""

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.checks.compression import compressor_for
from jarilo.devices import Array, KernelDevice
from jarilo.ops import Epilogue, Matmul
from jarilo.ops.tuning import Choice


def _codec(codec: str) -> Case:
    def run(trial: Trial) -> Results:
        unit = compressor_for(trial, [(37,), (5,)], codec=codec, feedback="none")
        results = {}
        for bad in (np.inf, np.nan):
            for gradient in unit.gradients:
                gradient.assign(trial.random.standard_normal(gradient.shape))
            unit.gradients[0].mem[20] = bad
            unit.run()
            results[f"message with {bad}"] = np.frombuffer(unit.message(), np.uint8)
            results[f"other gradient with {bad}"] = unit.gradients[1].numpy()
        return results

    return Case(f"not finite: {codec}", run)


def _zero_times_infinity(trial: Trial) -> Results:
    """The NaNs must also pass the ReLU."""
    a, b = trial.normal(19, 71).numpy().clip(0), trial.normal(37, 71).numpy()
    b[3, 40] = np.inf
    out, biased = trial.normal(19, 37), Epilogue(bias=trial.normal(37), activation="relu")
    product = Matmul(Array(a), Array(b), out, biased, transpose_b=True, sparse_a=True)
    if isinstance(device := trial.device, KernelDevice):
        method = "sparse" if device.traits.vector(trial.dtype) > 1 else "dense"
        for launch in product.plan_as(Choice(method, {}), device):
            launch()
    else:
        with np.errstate(invalid="ignore"):
            product.compute()
    return {"output": out.numpy()}


CASES = [
    *map(_codec, ["fp16", "uniform(4)", "hadamard | uniform(4)", "eden(2)"]),
    Case("not finite: zero times infinity", _zero_times_infinity),
]
