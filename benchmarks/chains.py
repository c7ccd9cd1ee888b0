"""Trains a small net under every stage and every ordered pair of stages, with default settings.

A chain passes if it ends near dense training, or is refused before its first step. One that asks
for next to no data is only shown. The net has two dense layers, and learns Fashion-MNIST at a
quarter of its pixels, on OpenCL.
"""

import argparse
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import JariloError, StandardWorkflow
from jarilo.compression import Codec
from jarilo.compression.spec import parse
from jarilo.compression.stages import EXAMPLES
from jarilo.data import Dataset, Split, fashion_mnist
from jarilo.errors import DivergenceError
from jarilo.units import All2All

STEPS = 1100
ALLOWED_DROP = 0.06  # of the accuracy
_PIXELS, _HIDDEN = 196, 128


def chains() -> list[str]:
    """Those that make a codec, each once: nothing but a packing follows a quantizer."""
    specs = []
    for spec in [*EXAMPLES, *map(" | ".join, product(EXAMPLES, repeat=2))]:
        try:
            specs.append(Codec(spec).spec)
        except JariloError:
            continue
    return list(dict.fromkeys(specs))


def asks_for_next_to_nothing(spec: str) -> bool:
    """Whether two stages may each send nine parts of noise for one of signal, with no feedback."""
    omegas = [stage.error_bound(_PIXELS * _HIDDEN) for stage in parse(spec).stages()]
    return Codec(spec).is_unbiased and sum(omega >= 9 for omega in omegas) > 1


def accuracy(spec: str, feedback: str = "auto", seed: int = 0) -> float:
    """On the test set, or 0 if the run diverges. A refusal raises its JariloError."""
    wf = StandardWorkflow(input_shape=_PIXELS, data=_data())
    All2All(wf, outputs=10)(All2All(wf, outputs=_HIDDEN, activation="relu")(wf.input))
    settings = {"steps": STEPS, "batch_size": 64, "backend": "ocl", "progress": False}
    try:
        wf.fit(compress=spec, feedback=feedback, seed=seed, **settings)
    except DivergenceError:
        return 0.0
    return float(wf.result["test_accuracy"])


@cache
def _data() -> Dataset:
    def shrunk(images: Any) -> NDArray[Any]:
        blocks = np.asarray(images, np.float32).reshape(-1, 14, 2, 14, 2)
        small: NDArray[Any] = blocks.mean((2, 4)).reshape(-1, _PIXELS) / 255
        return small

    whole = fashion_mnist()
    assert whole.test is not None
    train, test = (
        Split(shrunk(split.inputs[:rows]), np.asarray(split.targets)[:rows])
        for split, rows in ((whole.train, 16384), (whole.test, 4096))
    )
    return Dataset(train, test=test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("codecs", nargs="*", metavar="SPEC", help="perhaps 'with' a feedback rule")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dense, failures = accuracy("none", seed=options.seed), 0
    print(f"{'none':60}{dense:.1%}")
    for chain in options.codecs or chains():
        spec, _, feedback = chain.partition(" with ")
        try:
            found = accuracy(spec, feedback or "auto", options.seed)
        except JariloError as error:
            print(f"{chain:60}refused: {error}", flush=True)
            continue
        verdict = ""
        if found < dense - ALLOWED_DROP:
            verdict = "  next to no data" if asks_for_next_to_nothing(spec) else "  FAILED"
        failures += verdict == "  FAILED"
        print(f"{chain:60}{found:.1%}{verdict}", flush=True)
    if failures:
        raise SystemExit(f"chains: {failures} ended over {ALLOWED_DROP:.0%} below dense training")


if __name__ == "__main__":
    main()
