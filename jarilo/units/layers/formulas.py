"""Layers that work value by value, with settings that no activation has."""

from typing import Any

import numpy as np

from jarilo import validation
from jarilo.errors import JariloValueError
from jarilo.units.layers.declarations import setting
from jarilo.units.layers.elementwise import Elementwise
from jarilo.units.layers.fusing import Fuses

_LARGEST = float(np.finfo(np.float32).max)  # They become literals in a kernel.
_BOUNDS: dict[str, Any] = {"least": -_LARGEST, "most": _LARGEST}


class Clip(Elementwise, saved_as="Clip", fuses=Fuses.MEMORY):
    """Keeps each value from `low` to `high`. Either may be None."""

    low: float | None = setting(validation.number, None, **_BOUNDS)
    high: float | None = setting(validation.number, None, **_BOUNDS)

    def check_settings(self) -> None:
        super().check_settings()
        low, high = self._range()
        if low > high or (self.low is None and self.high is None):
            raise JariloValueError(f"give it a low or a high, in order, not {low} and {high}")

    def formula(self, x: Any) -> Any:
        return np.clip(x, self.low, self.high)

    def derivative(self, x: Any) -> Any:
        low, high = self._range()
        return (x >= low) & (x <= high)

    def _range(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high


class Affine(Elementwise, saved_as="Affine", fuses=Fuses.MEMORY):
    """output = input * factor + offset, for two numbers that are not trained."""

    factor: float = setting(validation.number, 1.0, **_BOUNDS)
    offset: float = setting(validation.number, 0.0, **_BOUNDS)

    def formula(self, x: Any) -> Any:
        return x * self.factor + self.offset

    def derivative(self, x: Any) -> Any:
        return self.factor
