"""Loss: what trains each of a model's outputs, as it was asked for and as it is saved."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from jarilo import validation
from jarilo.data.dataset import OUTPUT
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.transforms import Labels
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.graph import Workflow
from jarilo.graph.wrappers import keywords_of
from jarilo.model import language
from jarilo.model.links import Link
from jarilo.model.matching import Target
from jarilo.units import FullBatchLoader, Layer, Softmax, Vocabulary
from jarilo.units.losses import LOSSES, Evaluator, EvaluatorSoftmax
from jarilo.units.losses.evaluator import checked_label, checked_smoothing
from jarilo.units.losses.vocabulary import EvaluatorTokens

Choice = str | Evaluator | type[Evaluator]

# What "auto" picks for each kind of target. They also predict for a saved loss that is unknown.
_USUAL = {"labels": "cross_entropy", "binary": "binary_cross_entropy", "values": "mse"}
_ALL = ""  # in place of an output's name


class Loss:
    """`loss` is a name, a class or a unit, or a dict of those by the outputs' names.

    "auto" is cross-entropy for labels, and otherwise the squared error. `label_smoothing` and
    `ignore_label` go to the losses that have them, and `loss_weights` are by the outputs' names.
    """

    def __init__(
        self,
        loss: Choice | Mapping[str, Choice] = "auto",
        label_smoothing: float = 0.0,
        ignore_label: int | None = None,
        loss_weights: Mapping[str, float] | None = None,
    ) -> None:
        given = loss if isinstance(loss, Mapping) else {_ALL: loss}
        self._units = {name: _as_unit(each) for name, each in given.items()}
        self._shared: dict[str, Any] = {}
        if smoothing := checked_smoothing(label_smoothing):
            self._shared["label_smoothing"] = smoothing
        if ignore_label is not None:
            self._shared["ignore_label"] = checked_label(ignore_label)
        if not isinstance(loss_weights, Mapping | None):
            raise JariloTypeError("loss_weights must be a dict, by the names of the outputs")
        self._weights = {
            name: validation.number(f"the loss weight of {name}", weight, least=0)
            for name, weight in (loss_weights or {}).items()
        }
        self.links: dict[str, Link] = {}  # The model keeps them up to date, and saves them.
        self._unknown: dict[str, Any] = {}  # the saved state, if it names a class that is not there

    def targets(self, outputs: Mapping[str, Layer]) -> dict[str, Target]:
        """What each output's loss takes."""
        for keyword, names in (("loss", self._units), ("loss_weights", self._weights)):
            if others := names.keys() - {_ALL, *outputs}:
                raise JariloValueError(
                    f"{keyword} names {others.pop()!r}, but the net's outputs are {list(outputs)}"
                )
        if not any(self._weights.get(name, 1) for name in outputs):
            raise JariloValueError("all loss_weights are 0, which leaves nothing to learn")
        named = [self._given(name) for name in outputs]
        if all(named):  # What "auto" takes is known only with the data.
            self._check_shared(named)
        return {name: self._target(name, layer) for name, layer in outputs.items()}

    def of(self, name: str, encoding: Preprocessing) -> Evaluator:
        """A new unit for this output, which is in no workflow."""
        takes = "labels" if isinstance(encoding.targets[name], Labels) else "values"
        unit = copy.deepcopy(self._given(name)) or LOSSES[_USUAL[takes]]()
        unit.weight, unit.class_axis = self._weights.get(name, 1.0), self._class_axis(name, unit)
        for setting in self._shared.keys() & vars(unit):
            setattr(unit, setting, self._shared[setting])
        return unit

    def evaluator(
        self, workflow: Workflow, loader: FullBatchLoader, layer: Layer, name: str = OUTPUT
    ) -> Evaluator:
        """One that compares the output of `layer` with the loader's targets of this `name`."""
        self.check_known()
        units = {each: self.of(each, loader.encoding) for each in loader.targets}
        self._check_shared(list(units.values()))
        unit = units[name]
        if isinstance(layer, Vocabulary):
            has_labels = name in loader.data.train.named_targets
            unit = language.evaluator_for(layer, unit, has_labels=has_labels)
        elif layer.output_sequences() is not None:
            raise JariloValueError(
                f"{unit.kind} takes no packed tokens: follow {layer.label} with a TokenPooling, "
                "an Unpack or a Vocabulary"
            )
        if layer.activation == unit.link:
            remedy = "leave {} out" if isinstance(layer, Softmax) else "make {} linear"
            raise JariloValueError(
                f"{unit.kind} takes the {unit.link} itself: {remedy.format(layer.label)}"
            )
        unit.workflow = workflow
        workflow.units.append(unit)
        are_labels = isinstance(loader.encoding.targets[name], Labels)
        ours, first = (
            ("labels", "minibatch_labels") if are_labels else ("target", "minibatch_targets")
        )
        if loader.targets[name] is getattr(loader, first):
            unit.link_attrs(loader, (ours, first))
        else:
            setattr(unit, ours, loader.targets[name])
        unit.read_from(loader)
        if isinstance(unit, EvaluatorTokens):
            return language.link(unit, loader)
        return unit.link_from(layer).link_attrs(layer, "output")

    def can_apply(self, name: str, link: str) -> bool:
        """Whether this output's loss takes that function itself, or is yet to be chosen."""
        return (unit := self._given(name)) is None or unit.link == link

    def check_known(self) -> None:
        if self._unknown:
            raise JariloValueError(
                f"the model has the loss {self._unknown['loss']}: "
                "import the module that defines it before loading, or name its file with --workflow"
            )

    def summary(self, outputs: Mapping[str, Layer], encoding: Preprocessing | None) -> str:
        """A line for each loss that is settled."""
        lines = ""
        for name in outputs:
            unit = given = self._given(name)
            if encoding is not None and name in encoding.targets:
                unit = self.of(name, encoding)
            if unit is not None:
                output = f" of {name}" * (len(outputs) > 1)
                weight = f"{self._weights[name]:g} x " if name in self._weights else ""
                kind = self._unknown["loss"] if self._unknown else unit.kind
                lines += f"\nLoss{output}: {weight}{kind}{' (chosen by the targets)' * (not given)}"
        return lines

    def state(self) -> dict[str, Any]:
        if self._unknown:
            return self._unknown
        kinds = {name: "auto" if x is None else x.kind for name, x in self._units.items()}
        own = {
            name: {"takes": unit.takes, "settings": settings_of(unit)}
            for name, unit in self._units.items()
            if unit is not None and not _is_usual(unit)
        }
        return {
            "loss": kinds.get(_ALL, kinds),
            "label_smoothing": self._shared.get("label_smoothing", 0.0),
            "ignore_label": self._shared.get("ignore_label"),
            "loss_weights": self._weights or None,
            "loss_units": own or None,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Loss":
        """A model whose loss nothing has defined can still predict."""
        kinds = state["loss"] if isinstance(state["loss"], dict) else {_ALL: state["loss"]}
        given, own = dict(kinds), state.get("loss_units") or {}
        for name, saved in own.items():
            is_known = kinds[name] in LOSSES
            given[name] = (
                LOSSES[kinds[name]](**saved["settings"]) if is_known else _USUAL[saved["takes"]]
            )
        shared = state["label_smoothing"], state.get("ignore_label"), state.get("loss_weights")
        losses = cls(given, *shared)
        if any(kinds[name] not in LOSSES for name in own):
            losses._unknown = {key: state[key] for key in losses.state()}
        return losses

    def _check_shared(self, units: list[Any]) -> None:
        for setting in self._shared:
            if not any(setting in vars(unit) for unit in units):
                kinds = " or ".join({unit.kind: 0 for unit in units})
                raise JariloValueError(f"{setting} needs labels and cross_entropy, not {kinds}")

    def _given(self, name: str) -> Evaluator | None:
        return self._units.get(name, self._units.get(_ALL)) or self.links.get(name, Link()).loss()

    def _class_axis(self, name: str, unit: Evaluator | None) -> int:
        if unit is None or (unit.takes == "labels" and unit.class_axis == -1):
            return self.links.get(name, Link()).class_axis
        return unit.class_axis

    def _target(self, name: str, layer: Layer) -> Target:
        unit, ignore = self._given(name), self._shared.get("ignore_label")
        if isinstance(layer, Vocabulary):
            if unit is not None and (type(unit) is not EvaluatorSoftmax or unit.class_axis != -1):
                raise JariloValueError(f"{layer.label} has its own cross_entropy: leave loss out")
            return Target(layer, "tokens", unit.ignore_label if unit and ignore is None else ignore)
        if not 0 < abs(axis := self._class_axis(name, unit)) < len(layer.output.shape):
            raise JariloValueError(f"{layer.label} has no axis {axis} for the classes")
        if unit is None:
            return Target(layer, "auto", ignore, axis)
        ignore = ignore if ignore is not None and unit.takes == "labels" else unit.ignore_label
        return Target(layer, unit.takes, ignore, axis, unit.scales_targets)


def _as_unit(loss: Choice) -> Evaluator | None:
    """None for "auto"."""
    if isinstance(loss, type) and issubclass(loss, Evaluator):
        return loss()
    if not isinstance(loss, Evaluator):
        name = validation.choice("loss", loss, ["auto", *LOSSES])
        return None if name == "auto" else LOSSES[name]()
    if loss.workflow is not None or loss.device is not None:
        raise JariloValueError(f"loss takes a new unit that is in no workflow, unlike {loss.label}")
    return copy.deepcopy(loss)


def settings_of(unit: Evaluator) -> dict[str, Any]:
    """Those of its constructor's keywords that it keeps as plain values."""
    found = {name: getattr(unit, name, None) for name in keywords_of(type(unit)) if name != "name"}
    found = {name: x.item() if isinstance(x, np.generic) else x for name, x in found.items()}
    return {name: x for name, x in found.items() if isinstance(x, int | float | str)}


def _is_usual(unit: Evaluator) -> bool:
    """Whether its name says all."""
    return unit.kind in _USUAL.values() and settings_of(unit) == settings_of(type(unit)())
