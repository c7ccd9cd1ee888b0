"""The rows for the stages that rotate, and for PowerSGD."""

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.checks.compression import compressor_for
from jarilo.devices import Shape

_SMALL: tuple[Shape, ...] = ((3, 5, 7), (1,), (0,), (19, 23))
_OVER_A_PAGE: tuple[Shape, ...] = ((3, 5, 7), (0,), (71, 61))


def _case(
    codec: str,
    feedback: str,
    *,
    scope: str = "tensor",
    shapes: tuple[Shape, ...] = _SMALL,
    steps: int = 1,
    is_huge: bool = False,
    primary: bool = False,
) -> Case:
    def run(trial: Trial) -> Results:
        compressor = compressor_for(trial, shapes, codec=codec, feedback=feedback, scope=scope)
        gradients = compressor.gradients
        size, results = np.finfo(gradients[0].dtype).max / 8 if is_huge else 1, Results()
        for step in range(steps):
            for gradient in gradients:
                gradient.assign(size * trial.random.standard_normal(gradient.shape))
            compressor.run()
            results |= {
                f"gradient {i} of step {step}": g.numpy() / size for i, g in enumerate(gradients)
            }
        return results

    return Case(f"rotation {codec} {feedback} {scope}", run, primary=primary)


# A rotation and its inverse cancel, right or wrong, so a stage that loses something follows each.
CASES = [
    _case("hadamard | clip_value(-1, 1)", "none", shapes=_OVER_A_PAGE),
    _case("hadamard(8192) | clip_value(-1, 1)", "none", scope="model", shapes=((8191,), (33,))),
    _case("kashin(2, last_iter_clip=true)", "none", primary=True),
    _case("kashin | clip_value(-1, 1)", "ef", steps=2),
    _case("hadamard(64) | topk(0.5)", "none", is_huge=True),
    _case("kashin | topk(0.5)", "none", is_huge=True),
    _case("split_small(1) | hadamard(16) | sign", "none"),
    _case("eden(5)", "none", primary=True),
    _case("eden(2)", "none", shapes=_OVER_A_PAGE),
    _case("eden(1)", "ef", steps=2),
    _case("powersgd(2)", "ef", steps=2, primary=True),
    _case("powersgd(5)", "none", shapes=((7, 1031), (70, 9))),
]
