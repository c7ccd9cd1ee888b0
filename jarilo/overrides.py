"""Finding the methods that a user has replaced, in a subclass or on one object."""

import inspect
from collections.abc import Iterable, Iterator


def replaced(instance: object, names: Iterable[str], *, since: Iterable[str]) -> list[str]:
    """The methods among `names` that were replaced after the last of `since` was written.

    Kernels mirror the numpy code that their class has, and know nothing of a later one.
    """
    kind, twins = type(instance), set(since)
    if twins & vars(instance).keys():
        return []
    writer = next((cls for cls in kind.mro() if twins & vars(cls).keys()), object)
    later = kind.mro()[: kind.mro().index(writer)]
    own = {name for owner in (instance, *later) for name in _methods(owner)}
    return [name for name in names if name in own and hasattr(writer, name)]


def patched(instance: object) -> list[str]:
    """The methods of its class that this one object has replaced."""
    return [
        name
        for name in _methods(instance)
        if inspect.isroutine(getattr(type(instance), name, None))
    ]


def _methods(owner: object) -> Iterator[str]:
    return (name for name, x in vars(owner).items() if callable(x) or inspect.isroutine(x))
