"""The rows that carry infinities and NaNs, whose tests a compiler may optimize away."""

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.checks.compression import compressor_for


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


CASES = [_codec(codec) for codec in ("fp16", "uniform(4)", "hadamard | uniform(4)", "eden(2)")]
