"""The rows for the quantizers, which share one program."""

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.checks.compression import compressor_for

_SHAPES = [(3, 5, 7), (1,), (0,), (1367, 3), (2, 41)]


def _case(
    *codecs: str,
    feedback: str = "none",
    scope: str = "tensor",
    steps: int = 1,
    exact: bool = True,
    primary: bool = False,
) -> Case:
    """Messages are `exact`, byte for byte, unless they hold a sum, whose order is open."""

    def run(trial: Trial) -> Results:
        results = {}
        for codec in codecs:
            unit = compressor_for(trial, _SHAPES, codec=codec, feedback=feedback, scope=scope)
            gradients = unit.gradients
            for step in range(steps):
                for gradient in gradients:
                    values = trial.random.standard_normal(gradient.shape)
                    gradient.assign(np.rint(4 * values) % 32 if "bitpack" in codec else values)
                unit.run()
                for index, gradient in enumerate(gradients):
                    results[f"{codec}, step {step}, gradient {index}"] = gradient.numpy()
                if exact:
                    results[f"{codec}, message {step}"] = np.frombuffer(unit.message(), np.uint8)
        return results

    return Case(f"quantizer {', '.join(codecs)}", run, primary=primary)


CASES = [
    _case("uniform(8)", "prng_uniform(3, per_channel=true)", "bitpack(5)", primary=True),
    _case("uniform(11, stochastic=false, lo=-1, hi=1.5)", "prng_uniform(2)", steps=2),
    _case("natural", "dither(5, norm=natural)", "natural_dither(6)", "dither(100000)"),
    _case("fp16", "bf16", scope="model"),
    _case("qsgd(15)", "natural_dither(9, p=3)", exact=False),
    # In a second step, a residual's last bit could make a random rounding fall the other way.
    _case("uniform(4)", feedback="ef", exact=False),
    _case("sign(rotate=false)", feedback="ef", steps=2, exact=False),
]
