"""How an optimizer declares a setting, and how settings become a row of numbers for each tensor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.errors import JariloValueError

# For each name, a value for all tensors or a list with one for each.
Columns = dict[str, Any]

not_negative = partial(validation.number, least=0)
positive = partial(validation.number, above=0)
decay_factor = partial(validation.number, least=0, below=1)


@dataclass(frozen=True)
class Setting:
    default: Any  # If this is None, then None is always allowed.
    check: Callable[[str, Any], Any] = validation.number
    per_tensor: bool = False
    saved: bool = False  # A state that was made with another value is refused.
    keyword: str | None = None  # of `fit`, if that is not its name

    def read_one(self, name: str, value: Any) -> Any:
        return None if value is None and self.default is None else self.check(name, value)

    def read(self, name: str, value: Any, tensors: int | None) -> Any:
        """The checked value or list of values. The number of tensors may not be known yet."""
        value = copied(value)
        if not (self.per_tensor and isinstance(value, list)):
            return self.read_one(name, value)
        if tensors not in (None, len(value)):
            raise JariloValueError(
                f"{name} takes one value, or one for each of the {tensors} tensors, "
                f"not {len(value)}"
            )
        return [self.read_one(f"{name}[{index}]", item) for index, item in enumerate(value)]


def copied(value: Any) -> Any:
    """A copy that later edits in place do not reach. Any sequence becomes a list."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, list | tuple) else value


def tabulate(columns: Mapping[str, Any], tensors: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    table = np.empty((tensors, len(columns)))
    for place, (name, values) in enumerate(columns.items()):
        table[:, place] = values
        if (largest := np.abs(table[:, place]).max()) > np.finfo(dtype).max:
            raise JariloValueError(f"{name} is too large for {dtype}: {largest:g}")
    return table.astype(dtype)
