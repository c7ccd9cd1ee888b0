"""Checks of users' arguments. Each returns the value as a plain Python type, or raises."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from jarilo.errors import JariloTypeError, JariloValueError

T = TypeVar("T")


def integer(name: str, value: Any, *, least: int = 1, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise JariloTypeError(f"{name} must be a whole number, not {value!r}")
    whole = int(value)
    if whole < least or (most is not None and whole > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most}"
        raise JariloValueError(f"{name} must be {bounds}, not {whole}")
    return whole


def integers(name: str, value: Any, count: int | None = None, *, least: int = 1) -> tuple[int, ...]:
    """`count` whole numbers, for which a single number may stand."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str | bytes | bytearray | memoryview) or not isinstance(value, Sequence):
        return (integer(name, value, least=least),) * (count or 1)
    numbers = tuple(integer(name, item, least=least) for item in value)
    if not numbers or count not in (None, len(numbers)):
        raise JariloValueError(f"{name} takes {count or 'one or more'} numbers, not {numbers}")
    return numbers


def number(
    name: str,
    value: Any,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
) -> float:
    """A finite number within the bounds that are given."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise JariloTypeError(f"{name} must be a number, not {value!r}")
    try:
        real = float(value)
    except OverflowError:
        real = -math.inf if value < 0 else math.inf
    if (
        not math.isfinite(real)
        or (least is not None and real < least)
        or (above is not None and real <= above)
        or (most is not None and real > most)
        or (below is not None and real >= below)
    ):
        bounds = {"at least": least, "above": above, "at most": most, "below": below}
        stated = [f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None]
        raise JariloValueError(f"{name} must be {' and '.join(['finite', *stated])}, not {real}")
    return real


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise JariloTypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: T, options: Iterable[T]) -> T:
    allowed = list(options)
    if isinstance(value, np.ndarray) or value not in allowed:
        listed = ", ".join(map(str, allowed))
        raise JariloValueError(f"{name} must be one of {listed}, not {value!r}")
    return value


def real_dtype(name: str, value: Any) -> np.dtype[Any]:
    """One of the two types that kernels compute in."""
    try:
        dtype = None if value is None else np.dtype(value)  # numpy takes None for float64.
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype not in (np.dtype(np.float32), np.dtype(np.float64)):
        raise JariloTypeError(f"{name} must be float32 or float64, not {value}")
    return dtype
