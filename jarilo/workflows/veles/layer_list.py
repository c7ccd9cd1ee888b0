"""LayerList: builds a net from Veles' list of layers, with Veles' meanings and defaults."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from jarilo import validation
from jarilo.data import Dataset
from jarilo.data.dataset import distinct
from jarilo.errors import JariloError, JariloTypeError, JariloValueError
from jarilo.units import All2All, Conv, Deconv, Depooling, Layer
from jarilo.units.layers.pooling import ChoosingPooling
from jarilo.units.layers.weighted import WeightedLayer
from jarilo.units.rates import Fixed
from jarilo.workflows.veles.layer_rules import RULE_CHECKS, Rules
from jarilo.workflows.veles.layer_types import (
    MIRRORED,
    MISSING_TYPES,
    OUR_KEYWORDS,
    TYPES,
    LayerType,
    initial_spread,
)

Entries = Sequence[Mapping[str, Any]]
AnyLayer = TypeVar("AnyLayer", bound=Layer)

# The default rate of sgd is Veles' too.
VELES_DEFAULTS: dict[str, Any] = {
    "optimizer": "sgd",
    "momentum": {"sgd": 0.0},
    "weights_decay": {"sgd": 0.00005},
    "schedule": lambda steps: Fixed(),
    "batch_size": 100,
}


class LayerList:
    """Adds a chain of layers after `source`. `rules` keeps what the list says about updates."""

    def __init__(self, source: Layer, entries: Entries, loss_function: str | None) -> None:
        if not isinstance(entries, list | tuple) or not entries:
            raise JariloTypeError(f"layers must be a list of one or more dicts, not {entries!r}")
        self.rules, self._last = Rules(), source
        self._awaits_size = False  # The last layer has a single output until it meets data.
        self._unmirrored: list[Layer] = []  # those that a deconv or a depooling may yet undo
        for index, entry in enumerate(entries):
            try:
                self._add(entry, is_last=index == len(entries) - 1)
            except JariloError as error:
                error.args = (f"layers[{index}]: {error}",)
                raise
        self._classifies = entries[-1]["type"] == "softmax"
        implied = "softmax" if self._classifies else "mse"
        chosen = validation.choice("loss_function", loss_function or implied, ("softmax", "mse"))
        if chosen != implied:
            raise JariloValueError(
                f"layers that end with {entries[-1]['type']} take the loss_function {implied}, "
                f"not {loss_function}"
            )

    def size_output(self, last: Layer, data: Dataset) -> None:
        """As in Veles, a final dense layer has an output for each label, or the targets' shape."""
        if last is not self._last or not isinstance(last, All2All):
            return
        if last.weights and not self._awaits_size:
            return
        former = last.weights_shape()
        if not self._classifies:
            last.outputs = data.train.effective_targets.shape[1:] or (1,)
        elif (labels := data.train.targets) is None or labels.size != len(labels):
            raise JariloValueError("layers that end with softmax need one label for each sample")
        elif (count := len(distinct(np.asarray(labels)))) < 2:
            raise JariloValueError("layers that end with softmax need two or more different labels")
        else:
            last.outputs = (count,)
        self._awaits_size = False
        last.output.allocate(last.output_shape(), last.output.dtype)
        # An early `predict` or `save` may have drawn weights for the former size.
        if last.weights and last.weights.shape == former != last.weights_shape():
            last.weights.clear()
            last.bias.clear()
        if self._infers_spread:
            last.weights_stddev = initial_spread(last)

    def _add(self, entry: Mapping[str, Any], *, is_last: bool) -> None:
        kind = _type_of(entry, is_last=is_last)
        forward, rule = _settings_of(entry, kind)
        if is_last and kind.layer is All2All and forward.get("output_sample_shape") is None:
            forward["output_sample_shape"], self._awaits_size = 1, True
        if missing := [name for name in kind.needed if forward.get(name) is None]:
            raise JariloTypeError(f"{entry['type']} needs {' and '.join(missing)}")
        keywords = {OUR_KEYWORDS.get(name, name): value for name, value in forward.items()}
        layer = kind.layer(self._last.workflow, **keywords, **kind.fixed, name=entry.get("name"))

        if isinstance(layer, Deconv):
            self._tie(layer, forward)(self._last)
        elif isinstance(layer, Depooling):
            layer(self._last, self._mirrored(ChoosingPooling, "a max or a stochastic pooling"))
        else:
            layer(self._last)
        if isinstance(layer, WeightedLayer):
            self.rules.add(layer, rule)
        if isinstance(layer, Conv | All2All):
            self._infers_spread = layer.weights_stddev is None
            if self._infers_spread:
                layer.weights_stddev = initial_spread(layer)
        self._last = Depooling(layer.workflow)(layer) if kind.depools else layer
        self._unmirrored.append(self._last)

    def _tie(self, deconv: Deconv, given: Mapping[str, Any]) -> Deconv:
        conv = self._mirrored(Conv, "a conv")
        for name in (name for name in MIRRORED if name in given):
            if (own := getattr(deconv, name)) != getattr(conv, name):
                raise JariloValueError(
                    f"its {name} is {own}, but that of {conv.label}, which it undoes, is "
                    f"{getattr(conv, name)}"
                )
        return deconv.tie(conv)

    def _mirrored(self, kind: type[AnyLayer], what: str) -> AnyLayer:
        """The latest layer of this kind that has not been undone yet."""
        for layer in reversed(self._unmirrored):
            if isinstance(layer, kind):
                self._unmirrored.remove(layer)
                return layer
        raise JariloValueError(f"it undoes {what}, but none is left before it")


def _type_of(entry: Mapping[str, Any], *, is_last: bool) -> LayerType:
    if not isinstance(entry, Mapping) or not isinstance(name := entry.get("type"), str):
        raise JariloTypeError(f'it must be a dict with a "type", not {entry!r}')
    if name in MISSING_TYPES:
        raise JariloValueError(f"Jarilo has no counterpart of Veles' {name}")
    if name not in TYPES:
        raise JariloValueError(f"there is no type {name!r}: {_advice(name, TYPES)}")
    if name == "softmax" and not is_last:
        raise JariloValueError("only the last layer may be a softmax")
    return TYPES[name]


def _settings_of(entry: Mapping[str, Any], kind: LayerType) -> tuple[dict[str, Any], ...]:
    """The layer's keywords and those of its update. Each key must be one or the other."""
    for side in ("->", "<-"):
        if not isinstance(entry.get(side, {}), Mapping):
            raise JariloTypeError(f'"{side}" must be a dict, not {entry[side]!r}')
    both = {key: x for key, x in entry.items() if key not in ("type", "name", "->", "<-")}
    rule_names = RULE_CHECKS if issubclass(kind.layer, WeightedLayer) else {}
    forward = {**entry.get("->", {}), **{k: x for k, x in both.items() if k not in rule_names}}
    backward = {**entry.get("<-", {}), **both}

    for name in (*forward, *backward):
        if name not in (*kind.keywords, *rule_names):
            advice = _advice(name, (*kind.keywords, *rule_names))
            raise JariloTypeError(f"{entry['type']} has no setting {name!r}: {advice}")
        if name in forward and name in rule_names:
            raise JariloTypeError(f'{name} belongs under "<-", not under "->"')
        is_repeated = name in backward and name not in rule_names
        if is_repeated and not np.array_equal(forward.get(name, ()), backward[name]):
            raise JariloValueError(f'{name} under "<-" may only repeat its value under "->"')
    return forward, {name: value for name, value in backward.items() if name in rule_names}


def _advice(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), 1, cutoff=0.75)
    return f"did you mean {close[0]}?" if close else f"it may be {', '.join(known) or 'none'}"
