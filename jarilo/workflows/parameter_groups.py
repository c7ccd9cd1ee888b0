"""Parameter groups: parts of a net that have their own rate, decay or momentum."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from jarilo import validation
from jarilo.data.names import listed
from jarilo.devices import Array
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.model import weights
from jarilo.units import Layer
from jarilo.units.layers.declarations import Role
from jarilo.units.updates import Update

DECAYING_ROLES = (Role.MATRIX, Role.TABLE)
_EXAMPLE = '[{"layers": "Conv*", "lr_scale": 0.1}]'

# For each parameter, its own values of the optimizer's settings, by the unit's names for them.
OwnSettings = dict[Array, dict[str, Any]]


@dataclass(frozen=True)
class ParameterGroup:
    """`layers` are layers or their labels, and `parameters` are names such as "Conv.bias".

    Both may have wildcards. A decay passes over the biases and scales of `layers`, as a run's does.
    """

    layers: tuple[Layer | str, ...]
    parameters: tuple[str, ...]
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, given: Any) -> "ParameterGroup":
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping):
            raise JariloTypeError(f"parameter_groups holds dicts, as in {_EXAMPLE}, not {given!r}")
        settings = dict(given)
        layers = _several("layers", settings.pop("layers", ()), (Layer, str), "layers or labels")
        names = _several("parameters", settings.pop("parameters", ()), (str,), "names")
        if not (layers or names) or not settings:
            raise JariloValueError(
                f'a parameter group needs "layers" or "parameters", and a setting, as in '
                f"{_EXAMPLE}; {given!r} has not both"
            )
        if {"lr", "lr_scale"} <= settings.keys():
            raise JariloValueError("give a parameter group lr or lr_scale, not both")
        return cls(layers, names, settings)

    def facts(self) -> dict[str, Any]:
        """As JSON values, which `of` takes too."""
        labels = [x.label if isinstance(x, Layer) else x for x in self.layers]
        return {"layers": labels, "parameters": list(self.parameters), **self.settings}

    def resolved(
        self, layers: Sequence[Layer], optimizer: type[Update], rate: float
    ) -> OwnSettings:
        values = self._checked_settings(optimizer, rate)
        without_decay = {name: x for name, x in values.items() if name != "weights_decay"}
        roles = weights.roles(_matching(self.layers, {x.label: x for x in layers}, "layer"))
        own = {x: values if role in DECAYING_ROLES else without_decay for x, role in roles.items()}
        names = {f"{x.label}.{n}": getattr(x, n) for x in layers for n in x.parameter_names()}
        own |= dict.fromkeys(_matching(self.parameters, names, "parameter"), values)
        if not any(own.values()):
            raise JariloValueError(f"the parameter group {self.facts()} bears on no parameter")
        return own

    def _checked_settings(self, optimizer: type[Update], rate: float) -> dict[str, Any]:
        declared, given = optimizer.hyperparameters, dict(self.settings)
        names = {k: name for k, name in optimizer.keywords().items() if declared[name].per_tensor}
        if "lr_scale" in given:
            given["lr"] = rate * validation.number("lr_scale", given.pop("lr_scale"), least=0)
        values = {}
        for keyword, value in given.items():
            where = f"a setting of a parameter group for {optimizer.kind}"
            name = names[validation.choice(where, keyword, ["lr_scale", *names])]
            values[name] = declared[name].read_one(f"a parameter group's {keyword}", value)
        return values


def checked(name: str, groups: Any) -> tuple[ParameterGroup, ...]:
    if not isinstance(groups, list | tuple):
        raise JariloTypeError(f"{name} must be a list of dicts, as in {_EXAMPLE}, not {groups!r}")
    return tuple(map(ParameterGroup.of, groups))


def _several(key: str, given: Any, kinds: tuple[type, ...], what: str) -> tuple[Any, ...]:
    items = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    for item in items:
        if not isinstance(item, kinds):
            raise JariloTypeError(f"a parameter group's {key} are {what}, not {item!r}")
    return items


def _matching(patterns: Iterable[Any], known: Mapping[str, Any], what: str) -> list[Any]:
    found = []
    for pattern in patterns:
        matches = [
            item
            for name, item in known.items()
            if pattern in (item, name) or (isinstance(pattern, str) and fnmatchcase(name, pattern))
        ]
        if not matches:
            raise JariloValueError(
                f"a parameter group names {pattern!r}, which is no {what} of this net: there are "
                f"{listed(list(known))}"
            )
        found += matches
    return found
