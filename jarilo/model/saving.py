"""A net as JSON values, and back."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jarilo import validation
from jarilo.devices import Array
from jarilo.errors import JariloError, JariloValueError
from jarilo.graph import Unit, Workflow
from jarilo.model import footprint
from jarilo.units import Layer

Records = Sequence[dict[str, Any]]

_ILL_FORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
# Of a saved net. Wiring takes time that grows with their square.
MAX_LAYERS = 4096


class UnknownLayerError(JariloValueError):
    """A saved model has layers of the classes `names`, which nothing has defined."""

    def __init__(self, file: Path, names: Sequence[str]) -> None:
        super().__init__(
            f"cannot load {file}: it has a layer {names[0]}: import the module that defines it"
        )
        self.names = names


@contextmanager
def reading(action: str) -> Iterator[None]:
    """Errors say which `action` failed, and a snapshot's ill-formed values become one of ours."""
    try:
        with np.errstate(over="ignore"):  # What overflows is refused as not finite.
            yield
    except UnknownLayerError:
        raise
    except JariloError as error:
        raise JariloValueError(f"cannot {action}: {error}") from error
    except _ILL_FORMED as error:
        raise JariloValueError(f"cannot {action}: the snapshot is damaged ({error!r})") from error


def describe(layers: Sequence[Layer]) -> list[dict[str, Any]]:
    """The graph as JSON values, from which `rebuild` makes it again."""
    _check_count(len(layers))
    owners: dict[Array, tuple[int, str]] = {}
    records = []
    for index, layer in enumerate(layers):
        tied = {}
        for name in (*layer.parameter_names(), *layer.statistic_names()):
            if (owner := owners.setdefault(getattr(layer, name), (index, name))) != (index, name):
                tied[name] = owner
        record = {
            "type": layer.saved_name(),
            "settings": layer.settings(),
            "sources": [layers.index(source) for source in layer.sources],
            "tied": tied,
        }
        try:
            records.append(json.loads(json.dumps(record)))
        except TypeError as error:
            raise JariloValueError(
                f"{layer.label}: its settings cannot be saved: {error}"
            ) from None
    return records


def check_same(layers: Sequence[Layer], saved: Records) -> None:
    """Name the first difference between `layers` and a saved description."""
    for layer, *records in zip(layers, describe(layers), saved, strict=False):
        ours, theirs = ({**record["settings"], **record, "settings": None} for record in records)
        if ours["type"] == theirs["type"] and ours.keys() - theirs.keys():
            # A setting that is newer than the snapshot counts as its default.
            former = type(layer)(None, **records[1]["settings"])
            theirs = json.loads(json.dumps(former.settings())) | theirs
        for name in ("type", *ours):
            if ours[name] != theirs.get(name):
                raise JariloValueError(
                    f"{layer.label} has {name} {ours[name]}, but the saved one {theirs.get(name)}"
                )
    if len(layers) != len(saved):
        raise JariloValueError(
            f"the net has {len(layers) - 1} layers, but the saved one {len(saved) - 1}"
        )


def check_defined(file: Path, records: Records) -> None:
    """A user's layers must have been imported."""
    kinds = dict.fromkeys(record["type"] for record in records)
    if unknown := [x for x in kinds if x.startswith("user.") and x not in Layer.classes]:
        raise UnknownLayerError(file, [kind.removeprefix("user.") for kind in unknown])


def rebuild(workflow: Workflow, inputs: Iterable[Layer], records: Records) -> list[Layer]:
    """The `inputs`, and a new layer for each of the records that follow theirs."""
    _check_count(len(records))
    layers = list(inputs)
    for record in records[len(layers) :]:
        if record["type"] not in Layer.classes:
            raise JariloValueError(f"the model has a layer {record['type']}: upgrade Jarilo")
        layer = Layer.classes[record["type"]](workflow, **record["settings"])
        for name, (index, theirs) in record["tied"].items():
            layer.link_attrs(layer_at(layers, index), (name, theirs))
        layers.append(layer(*(layer_at(layers, index) for index in record["sources"])))
    return layers


def reorder(workflow: Workflow, layers: Sequence[Layer]) -> None:
    """Labels go by the order in which layers were made, which may not be that in which they run."""
    places: dict[Unit, int] = {layer: place for place, layer in enumerate(layers)}
    workflow.units.sort(key=lambda unit: places.get(unit, -1))


def check_backed(layers: Sequence[Layer], saved: Mapping[str, Any]) -> None:
    """Parameters get memory only if the file has values for them, whatever its JSON claims."""
    held = sum(value.size for value in saved.values() if isinstance(value, np.ndarray))
    needed = sum(footprint.sizes(layers).values())
    if needed > 2 * held:  # A smaller lack is left to name its tensor.
        raise JariloValueError(
            f"its layers have {needed:,} parameters, but it holds {held:,} values"
        )


def layer_at(layers: Sequence[Layer], index: int) -> Layer:
    return layers[validation.integer("a saved layer's index", index, least=0, most=len(layers) - 1)]


def _check_count(count: int) -> None:
    if count - 1 > MAX_LAYERS:
        raise JariloValueError(f"a saved net has at most {MAX_LAYERS:,} layers, not {count - 1:,}")
