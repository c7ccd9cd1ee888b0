"""The rows for the codec stages that clip values, or keep a varying or drawn part of them."""

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.checks.compression import SHAPES, compressor_for


def _case(codec: str, feedback: str, scope: str = "tensor", *, primary: bool = False) -> Case:
    def run(trial: Trial) -> Results:
        unit = compressor_for(trial, SHAPES, codec=codec, feedback=feedback, scope=scope, seed=5)
        results: Results = {}
        for step, scale in enumerate([1, np.inf, 0.6]):
            for gradient in unit.gradients:
                gradient.assign(scale * trial.normal(*gradient.shape).numpy())
            unit.run()
            results[f"step {step}"] = np.concatenate([g.numpy().ravel() for g in unit.gradients])
            results[f"counts {step}"] = np.array([unit.bytes_sent, unit.payload_bits])
        return results

    return Case(f"compressor {codec} {feedback} {scope}", run, primary=primary)


CASES = [
    _case("clip_norm(9) | adaptive_clip(1.5) | clip_value(-1, 0.3) | flatten", "none", "model"),
    _case("adaptive_clip | bernoulli(0.7) | split_small(1.2)", "none", primary=True),
    _case("split_small(0.01)[indices: difference] | clip_norm(20)", "ef"),
    _case("adaptive_random", "ef"),
]
