"""A codec stage of one's own, in numpy. Run the file to check the stage, or train with it:

jarilo train samples/own_stage.py --compress 'topk(0.1) | ternary(256)'
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jarilo import JariloError, StandardWorkflow, open_device
from jarilo.compression import Codes, Stage, Values, check_stage
from jarilo.data import fashion_mnist
from jarilo.units import All2All


@dataclass(frozen=True)
class Ternary(Stage):
    """Rounds each value at random to 0, or to plus or minus the peak of its bucket."""

    name = "ternary"
    is_biased = False
    bucket: int = 256  # Fields are the arguments in a spec.

    def __post_init__(self) -> None:
        if not isinstance(self.bucket, int) or self.bucket < 1:
            raise JariloError(f"bucket must be a count, not {self.bucket}")

    def error_bound(self, size: int) -> float:
        return math.sqrt(min(self.bucket, size)) / 2

    def outputs(self, shape: Any) -> dict[str, Any]:
        size = math.prod(shape)
        return {"peaks": Values(math.ceil(size / self.bucket)), "codes": Codes(size, bits=2)}

    def encode(self, x: Any, params: Any) -> dict[str, Any]:
        peaks = np.maximum.reduceat(np.abs(x), np.arange(0, x.size, self.bucket))
        draws = params.own.uniform(x.size)  # other ones for each step, tensor and worker
        is_sent = draws * self.spread(peaks, x.size) < np.abs(x)
        return {"peaks": peaks, "codes": 1 + np.sign(x) * is_sent}

    def decode(self, encoded: Any, params: Any, num_summands: Any = None, shape: Any = None) -> Any:
        return (encoded["codes"] - 1) * self.spread(encoded["peaks"], encoded["codes"].size)

    def spread(self, peaks: Any, size: int) -> Any:
        return peaks[np.arange(size) // self.bucket]


def workflow(data: str | None = None) -> StandardWorkflow:
    wf = StandardWorkflow(
        input_shape=(28, 28, 1), data=fashion_mnist(data), epochs=2, compress="ternary"
    )
    x = All2All(wf, outputs=256, activation="relu")(wf.input)
    All2All(wf, outputs=10)(x)
    return wf


if __name__ == "__main__":
    print("Ternary passes:", *check_stage("ternary(16)", open_device()), sep="\n  ")
