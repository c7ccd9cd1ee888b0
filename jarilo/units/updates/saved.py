"""Checking an optimizer's saved state, before any part of it is taken."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jarilo.devices import Array
from jarilo.errors import JariloValueError

# For each name in a state: its tensor as messages call it, and the Array that holds its values.
Kept = Mapping[str, tuple[str, Array]]


def check_saved(
    state: Mapping[str, Any], settings: Mapping[str, Any], own: Kept, slots: Sequence[str]
) -> None:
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
    kinds = tuple(f"{kind}/" for kind in (*slots, "masters"))
    if spare := [name for name in state if name.startswith(kinds) and name not in own]:
        raise JariloValueError(f"the saved state has {spare[0]}, which fits no tensor here")
