"""Bounds on the length that LAMB and LANS take a tensor to have.

Their step is a share of that length. Unbounded, noise makes a tensor longer and so its steps, until
it grows exponentially; and a tensor that starts at zero hardly moves.
"""

import math
from typing import Any, Literal

from jarilo.devices import Shape
from jarilo.units.updates.settings import positive

Bound = float | Literal["auto"] | None

# For biases, scales and tables: the root mean square of the values.
VECTOR_SIZES = 0.1, 0.3
# For matrices: multiples of a fresh layer's length.
MATRIX_LENGTHS = 1.0, 2.0


def checked(name: str, value: Any) -> Bound:
    return "auto" if isinstance(value, str) and value == "auto" else positive(name, value)


def for_tensor(shape: Shape, role: str, lower: Bound, upper: Bound) -> tuple[float, float]:
    """A bound that is a number holds, and an automatic one gives way to it."""
    size = math.prod(shape)
    if role in ("matrix", "head") and size:
        # Fresh weights have the variance 1 / (3 fan-in). The longer side stands for the fan-in, so
        # that the layout does not matter.
        least, most = (x * math.sqrt(min(shape[0], size // shape[0]) / 3) for x in MATRIX_LENGTHS)
    else:
        least, most = (x * math.sqrt(size) for x in VECTOR_SIZES)
    low, high = (None if isinstance(x, str) else x for x in (lower, upper))
    return (
        min(least, high or math.inf) if lower == "auto" else low or 0,
        max(most, low or 0) if upper == "auto" else high or math.inf,
    )
