"""What an optimizer keeps beside the weights, and the check of a saved copy of that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jarilo.devices import Array, Shape, pack
from jarilo.errors import JariloValueError

# For each name in a state: its tensor as messages call it, and the Array that holds its values.
Kept = dict[str, tuple[str, Array]]


@dataclass(frozen=True)
class Slot:
    """A value for each weight, which starts at zero."""

    is_kept: Callable[[str], bool] = lambda role: True  # Other tensors get an empty Array.
    saved: bool = True  # False for values that last only within a step


def allocated(shapes: Sequence[Shape], dtype: np.dtype[Any], kept: Sequence[Array]) -> list[Array]:
    """Packed Arrays, with the values of `kept` if those have the shapes, and else with zeros."""
    if [array.shape for array in kept] != shapes:
        arrays = [Array.zeros(shape, dtype) for shape in shapes]
    elif all(array.dtype == dtype for array in kept):
        return list(kept)
    else:
        arrays = [Array(array.numpy().astype(dtype)) for array in kept]
    pack(arrays)
    return arrays


def check_saved(state: Mapping[str, Any], settings: Mapping[str, Any], own: Kept) -> None:
    if not isinstance(state.get("settings"), Mapping):
        raise JariloValueError("the saved state is not an optimizer's: it has no settings")
    for name, value in settings.items():
        if (saved := state["settings"].get(name)) != value:
            raise JariloValueError(f"{name} is {value}, but the state was saved with {saved}")
    steps = np.asarray(state.get("steps"))
    if steps.size != 1 or steps.dtype.kind not in "iu" or not 0 <= steps.item() < 2**31:
        raise JariloValueError(f"the saved steps must be one count, not {steps}")
    for name, (tensor, array) in own.items():
        if name not in state:
            raise JariloValueError(f"the saved state has no {name} for {tensor}")
        values = np.asarray(state[name])
        if values.shape != array.shape:
            raise JariloValueError(
                f"{tensor} has shape {array.shape}, but {values.shape} was saved"
            )
        if values.dtype.kind != "f" or not (np.abs(values) <= np.finfo(array.dtype).max).all():
            raise JariloValueError(f"the saved {name} is not all finite {array.dtype}")
    if spare := [name for name in state if name.rpartition("/")[2].isdigit() and name not in own]:
        raise JariloValueError(f"the saved state has {spare[0]}, which fits no tensor here")
