"""The `metrics` that a user asks for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.units.metrics.classes import TOP_K, ClassTally
from jarilo.units.metrics.tally import Values
from jarilo.units.metrics.values import ValueTally

# A name, or a function of the targets as `fit` takes them and of what `predict` returns.
Metric = str | Callable[[Values, Values], Any]
Metrics = Sequence[Metric] | Mapping[str, Sequence[Metric]]

_KNOWN = ("accuracy", *ClassTally.known, "rmse", *ValueTally.known)


def name_of(metric: Metric) -> str:
    """A function goes by its own name, and a `functools.partial` by that of its function."""
    if isinstance(metric, str):
        return metric
    named = getattr(metric, "func", metric)
    return str(getattr(named, "__name__", type(named).__name__)).strip("<>")


def checked_metrics(name: str, value: Any) -> Metrics:
    """A list, a lone metric, or names with commas; or a dict of those by the outputs' names."""
    if isinstance(value, Mapping):
        return {output: _checked(f"{name} of {output}", x) for output, x in value.items()}
    return _checked(name, value)


def described(metrics: Metrics | None) -> Any:
    """As JSON values."""
    if isinstance(metrics, Mapping):
        return {output: described(x) for output, x in metrics.items()}
    return [name_of(metric) for metric in metrics] if metrics else None


def names_in(metrics: Metrics | None) -> Any:
    """The same without the functions, which a model's file cannot hold."""
    if isinstance(metrics, Mapping):
        return {output: names_in(x) or [] for output, x in metrics.items()}
    return [metric for metric in metrics or () if isinstance(metric, str)] or None


def _checked(name: str, value: Any) -> list[Metric]:
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",")]
    metrics = list(value) if isinstance(value, list | tuple) else [value]
    for metric in metrics:
        if not isinstance(metric, str) and not callable(metric):
            raise JariloTypeError(f"{name} must be names or functions, not {metric!r}")
        if (
            isinstance(metric, str)
            and not TOP_K.fullmatch(metric)
            and metric.partition(":")[0] not in _KNOWN
        ):
            raise JariloValueError(f"there is no metric {metric!r}: there are {', '.join(_KNOWN)}")
    names = ["loss", *map(name_of, filter(callable, metrics))]
    if len(set(names)) < len(names):
        raise JariloValueError(f"two of the scores would be named {max(names, key=names.count)}")
    return metrics
