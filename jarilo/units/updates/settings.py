"""What an optimizer's settings may be, and how they become one row of numbers for each tensor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.errors import JariloValueError

Numbers = float | Sequence[float]
Switches = bool | Sequence[bool]
# For each name, a value for all tensors or a list with one for each.
Columns = dict[str, Any]
Check = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Setting:
    check: Check
    per_tensor: bool = False
    saved: bool = False  # A state that was made with another value is refused.

    def read(self, name: str, value: Any, tensors: int | None) -> Any:
        """The checked value or list of values. The number of tensors may not be known yet."""
        value = snapshot(value)
        if not (self.per_tensor and isinstance(value, list)):
            return self.check(name, value)
        if tensors not in (None, len(value)):
            raise JariloValueError(
                f"{name} takes one value, or one for each of the {tensors} tensors, "
                f"not {len(value)}"
            )
        return [self.check(f"{name}[{index}]", item) for index, item in enumerate(value)]


def number(**bounds: float) -> Check:
    return lambda name, value: validation.number(name, value, **bounds)


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


limit = optional(number(above=0))  # None for no limit


def snapshot(value: Any) -> Any:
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
