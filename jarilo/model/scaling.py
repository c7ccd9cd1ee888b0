"""Which normalization a model gets: its data's, the stated one, or that of its given weights."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jarilo.data import Dataset
from jarilo.data.dataset import INPUT, OUTPUT
from jarilo.data.preprocessing import Preprocessing, stated_normalizer
from jarilo.data.transforms import Normalizer
from jarilo.errors import JariloValueError
from jarilo.model import task
from jarilo.units import BatchNorm, Layer
from jarilo.units.layers.weighted import WeightedLayer

_AS_THEY_ARE = Normalizer.dividing(1)
# Inputs with a larger mean or deviation are seldom what a net's weights are meant for.
_USUAL_SCALE = 10

logger = logging.getLogger("jarilo")


class Scaling:
    """Weights that were loaded or assigned stand for a function of the inputs as they are.

    Standardizing would change that function, so it is left out on the side of the net that has
    such weights, unless the user `insists`.
    """

    def __init__(self, *, insists: bool) -> None:
        self._insists = insists
        self._loaded: set[Layer] = set()
        self.is_stated = False  # whether the inputs' normalization came with the data

    def first_encoding(
        self, data: Dataset, layers: Sequence[Layer], *, standardize: bool, binary: bool
    ) -> Preprocessing:
        standard = task.choose_encoding(data, layers[-1], standardize=standardize, binary=binary)
        if not standardize:
            return standard
        given, inputs, targets = (
            self._given(layers),
            standard.input_normalizer,
            standard.target_normalizer,
        )
        if data.mean is None and _meet_inputs(given, layers):
            if (scale := np.abs([inputs.mean, inputs.deviation]).max()) > _USUAL_SCALE:
                logger.warning(
                    "The net's weights were given, so it takes inputs of about %.3g as they are. "
                    "To scale them, use data.normalized(mean=, deviation=), "
                    'or the workflow\'s normalization="standard".',
                    scale,
                )
            inputs = _AS_THEY_ARE
        if targets is not None and not binary and _meet_outputs(given, layers):
            if data.mean is not None and layers[-1].activation != "linear":
                targets = Normalizer.dividing(data.full_scale)
            elif data.mean is None or data.train.targets is not None:
                targets = _AS_THEY_ARE  # Otherwise, an autoencoder restores what it sees.
        return _with(standard, inputs, targets)

    def after_loading(
        self, encoding: Preprocessing | None, loaded: set[Layer], layers: Sequence[Layer]
    ) -> Preprocessing | None:
        """What an earlier fit has measured was for the weights that the `loaded` layers had."""
        self._loaded |= loaded
        if encoding is None or self._insists or self.is_stated:
            return encoding
        if _meet_inputs(loaded, layers):
            encoding = replace(encoding, inputs={INPUT: _AS_THEY_ARE}, white=None)
        if encoding.target_normalizer is not None and _meet_outputs(loaded, layers):
            encoding = replace(encoding, targets={OUTPUT: _AS_THEY_ARE})
        return encoding

    def state(self, encoding: Preprocessing | None, layers: Sequence[Layer]) -> dict[str, Any]:
        if encoding is not None:
            return {"stated": self.is_stated}
        given = self._given(layers)
        return {"given": [layer in given for layer in layers]}

    def restore(self, model: Mapping[str, Any], layers: Sequence[Layer]) -> None:
        self._insists, self.is_stated = False, bool(model.get("stated"))
        for layer, is_given in zip(layers, model.get("given", ()), strict=False):
            if is_given:
                self._loaded.add(layer)
            elif isinstance(layer, WeightedLayer):
                layer.drawn_crc = layer.weights_crc()

    def _given(self, layers: Sequence[Layer]) -> set[Layer]:
        if self._insists:
            return set()
        weighted = [x for x in layers if isinstance(x, WeightedLayer) and x.weights]
        drawn = {layer.drawn_crc for layer in weighted}  # Tied layers share one draw.
        assigned = [x for x in weighted if x.weights_crc() not in drawn and x.weights.numpy().any()]
        measured = [x for x in layers if isinstance(x, BatchNorm) and x.has_statistics]
        return {*self._loaded, *assigned, *measured}


def restated(encoding: Preprocessing | None, data: Dataset) -> Preprocessing | None:
    """An earlier fit's encoding, with the normalization that `data` state, if they do."""
    if encoding is None or (stated := stated_normalizer(data)) is None:
        return encoding
    former, targets = encoding.input_normalizer, encoding.target_normalizer
    if _same(former, stated):
        return encoding
    is_autoencoder = data.train.targets is None and not _same(former, _AS_THEY_ARE)
    if is_autoencoder and targets is not None and _same(targets, former):
        targets = stated
    return _with(encoding, stated, targets)


def _with(encoding: Preprocessing, inputs: Normalizer, targets: Normalizer | None) -> Preprocessing:
    both = {**encoding.inputs, next(iter(encoding.inputs)): inputs}
    return replace(
        encoding, inputs=both, targets={OUTPUT: targets} if targets else encoding.targets
    )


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


def _meet_inputs(given: set[Layer], layers: Sequence[Layer]) -> bool:
    return _reaches(given, layers, lambda layer: layer.sources)


def _meet_outputs(given: set[Layer], layers: Sequence[Layer]) -> bool:
    return _reaches(given, layers[::-1], lambda layer: [x for x in layers if layer in x.sources])


def _reaches(
    given: set[Layer], ordered: Sequence[Layer], earlier: Callable[[Layer], Iterable[Layer]]
) -> bool:
    """Whether a path from the first layer comes to a `given` one before any other weights."""
    open_ends: set[Layer] = set()
    for layer in ordered:
        if layer is ordered[0] or open_ends.intersection(earlier(layer)):
            if layer in given:
                return True
            if not isinstance(layer, WeightedLayer):
                open_ends.add(layer)
    return False
