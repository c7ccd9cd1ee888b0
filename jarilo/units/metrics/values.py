"""The metrics of regression, and those that are a user's functions."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.units.metrics.tally import Tally, Values


class ValueTally(Tally):
    """`units` turns a difference in each value of a sample into the units that are reported."""

    known, cheap = ("mse", "mae", "r2"), ("mae", "r2")

    def __init__(self, units: Values) -> None:
        super().__init__()
        self._units = units.ravel().astype(np.float64)

    def add(self, outputs: Values, targets: Values) -> None:
        y, t = (x.reshape(-1, len(self._units)).astype(np.float64) for x in (outputs, targets))
        terms = np.ones_like(t), np.abs(y - t), np.square(y - t), t, np.square(t)
        self._add_up(moments=np.array([term.sum(0) for term in terms]))

    def _metric(self, name: str, kept: Mapping[str, Values]) -> Any:
        distance, error, mean, square = kept["moments"][1:] / kept["moments"][0]
        if name == "mae":
            return np.mean(distance * self._units)
        if name == "mse":
            return np.mean(error * self._units**2)
        # The mean over the values of a sample. One that is constant scores 1 or 0.
        varies = (variance := square - mean**2) > 1e-14 * square
        return np.where(varies, 1 - error / np.where(varies, variance, 1), error == 0).mean()


class FunctionTally(Tally):
    """Keeps a whole pass. `arguments_of` turns that into the functions' targets and predictions."""

    def __init__(
        self,
        functions: Mapping[str, Callable[[Values, Values], Any]],
        arguments_of: Callable[[Values, Values], tuple[Values, Values]],
    ) -> None:
        super().__init__()
        self.names = list(functions)
        self._functions, self._arguments_of = functions, arguments_of

    def add(self, outputs: Values, targets: Values) -> None:
        self._keep(outputs=outputs, targets=targets)

    def _metric(self, name: str, kept: Mapping[str, Values]) -> Any:
        targets, predictions = self._arguments_of(kept["outputs"], kept["targets"])
        try:
            result = self._functions[name](targets, predictions)
        except ValueError as error:  # as from a function that wants labels, and not probabilities
            raise JariloValueError(
                f"the metric {name} got targets of shape {targets.shape}, and what predict "
                f"returns, of shape {predictions.shape}: {error}"
            ) from error
        if not isinstance(np.asarray(result)[()], Real):
            found = f"shape {np.shape(result)}" if np.ndim(result) else repr(result)
            raise JariloTypeError(f"the metric {name} must return one number, not {found}")
        return result
