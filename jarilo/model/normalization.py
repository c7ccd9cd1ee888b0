"""Which normalization a model gets: its data's, the stated one, or that of its given weights."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jarilo import validation
from jarilo.data import Dataset
from jarilo.data.lazy import in_blocks
from jarilo.data.preprocessing import Preprocessing, input_transforms, stated_normalizer
from jarilo.data.transforms import AS_THEY_ARE, Labels, Normalizer, Transform
from jarilo.errors import JariloValueError
from jarilo.model import matching
from jarilo.model.matching import Sources, Target, Targets
from jarilo.units import BatchNorm, Layer
from jarilo.units.layers.weighted import WeightedLayer

# Inputs with a larger mean or deviation are seldom what a net's weights are meant for.
_USUAL_SCALE = 10

logger = logging.getLogger("jarilo")


class Normalization:
    """`mode` is "standard", "none", or None to standardize except around given weights.

    Weights that were loaded or assigned stand for a function of the inputs as they are, which
    standardizing would change.
    """

    def __init__(self, mode: str | None) -> None:
        self.mode = "standard" if mode is None else mode
        validation.choice("normalization", self.mode, ("standard", "none"))
        self._insists = mode == "standard"
        self._loaded: set[Layer] = set()
        self._is_stated = False  # whether the inputs' normalization came with the data

    def preprocessing_for(
        self,
        data: Dataset,
        sources: Sources,
        targets: Targets,
        layers: Sequence[Layer],
        former: Preprocessing | None,
    ) -> Preprocessing:
        """For data that `conform` has shaped. The first training set chooses it for good."""
        chosen = former or self._first(data, sources, targets, layers)
        if targets.keys() - chosen.targets.keys():  # There is a new head.
            chosen.check_schema(data.schema)
            outputs = self._outputs(data, targets, chosen.input_normalizer, layers, chosen.targets)
            chosen = replace(chosen, targets=outputs, schema=data.schema or chosen.schema)
        chosen = matching.for_targets(chosen, data, targets)
        self._is_stated |= data.mean is not None
        return chosen.going_on_with(data)

    def after_loading(
        self,
        encoding: Preprocessing | None,
        loaded: set[Layer],
        sources: Sources,
        targets: Targets,
        layers: Sequence[Layer],
    ) -> Preprocessing | None:
        """What an earlier fit has measured was for the weights that the `loaded` layers had."""
        self._loaded |= loaded
        if encoding is None or self._insists or self._is_stated:
            return encoding
        matching.check_outputs(encoding, targets)
        inputs = dict.fromkeys(_feeding(loaded, sources, layers), AS_THEY_ARE)
        outputs = {
            name: AS_THEY_ARE
            for name, transform in encoding.targets.items()
            if not isinstance(transform, Labels) and _is_made_by(loaded, targets[name], layers)
        }
        return replace(
            encoding,
            inputs={**encoding.inputs, **inputs},
            targets={**encoding.targets, **outputs},
            white=None if next(iter(sources)) in inputs else encoding.white,
        )

    def state(self, encoding: Preprocessing | None, layers: Sequence[Layer]) -> dict[str, Any]:
        if encoding is not None:
            return {"stated": self._is_stated}
        given = self._given(layers)
        return {"given": [layer in given for layer in layers]}

    def restore(self, model: Mapping[str, Any], layers: Sequence[Layer]) -> None:
        self._insists, self._is_stated = False, bool(model.get("stated"))
        for layer, is_given in zip(layers, model.get("given", ()), strict=False):
            if is_given:
                self._loaded.add(layer)
            elif isinstance(layer, WeightedLayer):
                layer.drawn_crc = layer.weights_crc()

    def _first(
        self, data: Dataset, sources: Sources, targets: Targets, layers: Sequence[Layer]
    ) -> Preprocessing:
        standardize, given = self.mode == "standard", self._given(layers)
        inputs = input_transforms(data, standardize=standardize)
        first = next(iter(inputs))
        outputs = self._outputs(data, targets, inputs[first], layers, {})
        for name in _feeding(given, sources, layers):
            if name == first and data.mean is not None:
                continue
            if (scale := np.abs([inputs[name].mean, inputs[name].deviation]).max()) > _USUAL_SCALE:
                logger.warning(
                    "The net's weights were given, so it takes inputs of about %.3g as they are. "
                    "To scale them, use data.normalized(mean=, deviation=), "
                    'or the workflow\'s normalization="standard".',
                    scale,
                )
            inputs[name] = AS_THEY_ARE
        return Preprocessing.reading(data, inputs, outputs)

    def _outputs(
        self,
        data: Dataset,
        targets: Targets,
        of_inputs: Normalizer,
        layers: Sequence[Layer],
        known: Mapping[str, Transform],
    ) -> dict[str, Transform]:
        given, outputs = self._given(layers), {}
        for name, target in targets.items():
            target = target if self.mode == "standard" else target._replace(scaled=False)
            is_given = _is_made_by(given, target, layers)
            outputs[name] = known.get(name) or _target_transform(
                data, name, target, of_inputs, is_given
            )
        return outputs

    def _given(self, layers: Sequence[Layer]) -> set[Layer]:
        if self._insists:
            return set()
        weighted = [x for x in layers if isinstance(x, WeightedLayer) and x.weights]
        drawn = {layer.drawn_crc for layer in weighted}  # Tied layers share one draw.
        assigned = [x for x in weighted if x.weights_crc() not in drawn and x.weights.numpy().any()]
        measured = [x for x in layers if isinstance(x, BatchNorm) and x.has_statistics]
        return {*self._loaded, *assigned, *measured}


def _target_transform(
    data: Dataset, name: str, target: Target, of_inputs: Normalizer, is_given: bool
) -> Transform:
    """`is_given` says whether given weights make this output."""
    values, is_stated = data.train.named_targets.get(name), data.mean is not None
    is_bounded = target.layer.activation != "linear"
    if target.label_shape(values) is not None:
        return matching.labels_for(data.train.inputs if values is None else values, target)
    if target.kind == "binary" or (target.scaled and is_given and is_stated and is_bounded):
        return Normalizer.dividing(data.full_scale)
    if not target.scaled or (is_given and (values is not None or not is_stated)):
        return AS_THEY_ARE
    if is_bounded:  # Standardized targets would lie outside of what such an output can reach.
        blocks = in_blocks(data.train.inputs if values is None else values)
        peak = max(np.abs(block, dtype=np.float64).max() for _, block in blocks)
        return Normalizer.dividing(max(data.full_scale, peak))
    if values is None:
        return of_inputs  # An autoencoder restores what it sees.
    return (
        Normalizer.robust(values) if target.scaled == "robust" else Normalizer.standardizing(values)
    )


def restated(encoding: Preprocessing | None, data: Dataset) -> Preprocessing | None:
    """An earlier fit's preprocessing, with the normalization that `data` state, if they do."""
    if encoding is None or (stated := stated_normalizer(data)) is None:
        return encoding
    former, targets = encoding.input_normalizer, encoding.targets
    if _same(former, stated):
        return encoding
    is_autoencoder = data.train.targets is None and not _same(former, AS_THEY_ARE)
    if is_autoencoder and _same(encoding.target_normalizer or AS_THEY_ARE, former):
        targets = dict.fromkeys(targets, stated)
    inputs = {**encoding.inputs, next(iter(encoding.inputs)): stated}
    return replace(encoding, inputs=inputs, targets=targets)


def check_resumable(saved: Preprocessing | None, present: Preprocessing | None) -> None:
    if (
        saved is not None
        and present is not None
        and not _same(saved.input_normalizer, present.input_normalizer)
    ):
        raise JariloValueError(
            f"the saved run normalizes by {_in_words(saved.input_normalizer)}, and this one by "
            f"{_in_words(present.input_normalizer)}: leave normalized() out, or start another run"
        )


def _in_words(normalizer: Normalizer) -> str:
    mean, deviation = (
        np.array2string(x, precision=6, separator=", ", threshold=6)
        for x in (normalizer.mean, normalizer.deviation)
    )
    return f"mean {mean} and deviation {deviation}"


def _same(one: Normalizer, other: Normalizer) -> bool:
    fits = one.mean.size == other.mean.size or 1 in (one.mean.size, other.mean.size)
    return fits and bool(((one.mean == other.mean) & (one.deviation == other.deviation)).all())


def _feeding(given: set[Layer], sources: Sources, layers: Sequence[Layer]) -> list[str]:
    """The real inputs that come to a `given` layer before any other weights."""
    return [
        name
        for name, source in sources.items()
        if not source.ids and _reaches(given, source.layer, layers, lambda x: x.sources)
    ]


def _is_made_by(given: set[Layer], target: Target, layers: Sequence[Layer]) -> bool:
    def followers(layer: Layer) -> list[Layer]:
        return [x for x in layers if layer in x.sources]

    return target.kind != "binary" and _reaches(given, target.layer, layers[::-1], followers)


def _reaches(
    given: set[Layer],
    start: Layer,
    ordered: Sequence[Layer],
    earlier: Callable[[Layer], Iterable[Layer]],
) -> bool:
    """Whether a path from `start` comes to a `given` layer before any other weights."""
    open_ends: set[Layer] = set()
    for layer in ordered:
        if layer is start or open_ends.intersection(earlier(layer)):
            if layer in given:
                return True
            if not isinstance(layer, WeightedLayer):
                open_ends.add(layer)
    return False
