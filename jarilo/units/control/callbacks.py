"""Users' functions that see each record of a run, and may add to it."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.graph import Workflow

Record = dict[str, Any]
Callback = Callable[[Any, Record], object]

_DECIDING = ("epoch", "step", "train_loss", "validation_loss")


def checked(name: str, callbacks: Any) -> tuple[Callback, ...]:
    if not isinstance(callbacks, list | tuple):
        raise JariloTypeError(f"{name} must be a list of functions, not {callbacks!r}")
    for callback in callbacks:
        try:
            with suppress(ValueError):  # Some built-in functions show no signature.
                inspect.signature(callback).bind(None, {})
        except TypeError as error:
            raise JariloTypeError(
                f"{name} are called as f(workflow, record), and {_named(callback)} cannot be: "
                f"{error}"
            ) from None
    return tuple(callbacks)


def call(callback: Callback, workflow: Workflow, record: Record) -> None:
    """What it adds becomes plain JSON, so a resumed run has the same history as an unbroken one."""
    before = record.copy()
    callback(workflow, record)
    for key, value in record.items():
        try:
            if not isinstance(key, str):
                raise TypeError("a key must be text")
            text = json.dumps(value, default=_plain)
        except (TypeError, ValueError) as error:
            raise JariloTypeError(f"{_named(callback)} has added {key!r}, but {error}") from None
        record[key] = json.loads(text, parse_constant=lambda _: None)  # JSON has no NaN.
    for key in _DECIDING:
        if record.get(key) != before.get(key):
            raise JariloValueError(f"{_named(callback)} has changed {key}, which the run goes by")


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(
            f"a record holds numbers, text, lists and dicts, not {type(value).__name__}"
        )
    return value.tolist()


def _named(callback: object) -> str:
    return getattr(callback, "__name__", repr(callback))
