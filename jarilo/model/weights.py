"""A workflow's parameters and statistics by name, and their copies on the host."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices import Array
from jarilo.errors import JariloTypeError
from jarilo.units import Layer
from jarilo.units.layers.declarations import Role

Parameters = Mapping[str, Array]
Copies = dict[str, NDArray[Any]]


def by_name(layers: Iterable[Layer]) -> dict[str, Array]:
    """The parameters. A tied Array comes once, under the name that its first layer gives it."""
    return _named(layers, lambda layer: layer.parameter_names())


def statistics(layers: Iterable[Layer]) -> dict[str, Array]:
    """What layers learn without gradients, such as "BatchNorm.running_mean"."""
    return _named(layers, lambda layer: layer.statistic_names())


def roles(layers: Iterable[Layer]) -> dict[Array, Role]:
    """Of the parameters. A tied one has the role that its first layer gives it."""
    pairs = [(getattr(x, name), role) for x in layers for name, role in x.parameter_roles().items()]
    return dict(reversed(pairs))


def has_matrix(layer: Layer) -> bool:
    """Whether it has a matrix or a table to train, and not only scales and biases."""
    return bool({Role.MATRIX, Role.TABLE} & {*layer.parameter_roles().values()})


def state(layers: Iterable[Layer]) -> dict[str, Array]:
    """The parameters and the statistics."""
    return _named(layers, lambda layer: (*layer.parameter_names(), *layer.statistic_names()))


def _named(layers: Iterable[Layer], attrs: Callable[[Layer], Iterable[str]]) -> dict[str, Array]:
    names: dict[Array, str] = {}
    for layer in layers:
        for name in attrs(layer):
            if not isinstance(array := getattr(layer, name), Array):
                raise JariloTypeError(
                    f"{layer.label}.{name} must be an Array, not {type(array).__name__}"
                )
            names.setdefault(array, f"{layer.label}.{name}")
    return {name: array for array, name in names.items()}


def copy(parameters: Parameters) -> Copies:
    """The values of those that have any yet."""
    return {name: array.numpy() for name, array in parameters.items() if array}


def put(parameters: Parameters, copies: Copies) -> None:
    """Give each parameter the values and the type of its copy, or empty it if it has none."""
    for name, array in parameters.items():
        array.clear()
        if name in copies:
            array.assign(copies[name])


def first_not_finite(parameters: Parameters) -> str | None:
    blocks = ((name, block) for name, array in parameters.items() for block in array.blocks())
    return next((name for name, block in blocks if not np.isfinite(block).all()), None)
