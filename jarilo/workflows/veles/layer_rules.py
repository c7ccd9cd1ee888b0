"""The "<-" settings of a Veles `layers` list, as settings for each tensor of one update unit."""

from collections.abc import Collection, Mapping
from typing import Any

from jarilo.devices import Array
from jarilo.errors import JariloValueError
from jarilo.units.layers.declarations import Setting
from jarilo.units.layers.in_place import UpdateRule
from jarilo.units.layers.weighted import WeightedLayer
from jarilo.units.updates import Update
from jarilo.workflows.settings import Settings

RULE_CHECKS = {name: x.check for name, x in UpdateRule.declared(Setting).items()}
_RUN_SETTINGS = {
    "lr": "learning_rate",
    "weights_decay": "weights_decay",
    "momentum": "gradient_moment",
}


class Rules:
    """What the list says about the update of each parameter. For the rest, the run's hold."""

    def __init__(self) -> None:
        self._settings: dict[Array, dict[str, Any]] = {}
        self._owners: dict[Array, WeightedLayer] = {}

    def add(self, layer: WeightedLayer, given: Mapping[str, Any]) -> None:
        """A layer that is tied to an earlier one adds to that one's settings."""
        given = {
            name: RULE_CHECKS[name](name, value)
            for name, value in given.items()
            if value is not None
        }
        owner = self._owners.setdefault(layer.weights, layer)
        layer.frozen = not given.pop("need_gradient_weights", not owner.frozen)
        for_weights = {name: x for name, x in given.items() if not name.endswith("_bias")}
        for_bias = {
            name.removesuffix("_bias"): x for name, x in given.items() if name not in for_weights
        }
        known = self._settings.setdefault(layer.weights, {})
        for name, value in for_weights.items():
            if known.setdefault(name, value) != value:
                raise JariloValueError(
                    f"its {name} is {value}, but {known[name]} for the same weights "
                    f"in {owner.label}"
                )
        if layer.include_bias:
            shared = {name: x for name, x in for_weights.items() if name != "weights_decay"}
            self._settings[layer.bias], self._owners[layer.bias] = shared | for_bias, layer
        elif for_bias:
            raise JariloValueError(f"it has no bias, so {next(iter(for_bias))}_bias has no use")

    def check_followed(self, update: Update, given: Collection[str]) -> None:
        """Each of the run's settings that the user has `given` must reach some tensor."""
        for setting, name in _RUN_SETTINGS.items():
            reached = [x for x in update.weights if name not in self._settings.get(x, {})]
            if name == "weights_decay":  # That of a run passes biases over.
                reached = [
                    x for x in reached if x not in self._owners or x is self._owners[x].weights
                ]
            if setting in given and not reached:
                raise JariloValueError(
                    f"{setting} would have no effect, since every layer of the list has a {name} "
                    f"of its own: leave {setting} out, or take {name} out of the list"
                )

    def apply(self, update: Update, settings: Settings) -> None:
        for array in update.weights:
            own = self._settings.get(array, {})
            if lacking := [name for name in own if name not in update.hyperparameters]:
                raise JariloValueError(
                    f"{self._owners[array].label} has {lacking[0]} in the list of layers, "
                    f"which the optimizer sgd takes, but not {settings.optimizer}"
                )
            update.set_group([array], **own)
