"""Preprocessing: all that a model keeps in order to take new samples as it took its first."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data import depth, pixel_scale
from jarilo.data.dataset import OUTPUT, Dataset, as_array, distinct
from jarilo.data.lazy import Samples
from jarilo.data.names import folded, listed
from jarilo.data.schema import Schema
from jarilo.data.transforms import AS_THEY_ARE, Ids, Labels, Normalizer, Transform
from jarilo.errors import JariloValueError
from jarilo.storage import State, nest, unnest


@dataclass(frozen=True)
class Preprocessing:
    """A transform for each input and each target, by name. A new head has none until its fit.

    The rest is of the first input. A model of a table has its `schema`. `crop` and `levels` are
    those of `read_images`; release 0.1 has None for `levels`. `white` is the pixels' scale.
    `frames` has the schemas of those among several inputs that were tables.
    """

    inputs: Mapping[str, Normalizer]
    targets: Mapping[str, Transform]
    schema: Schema | None = None
    crop: bool = False
    levels: depth.Levels | None = field(default_factory=dict)
    white: int | None = None
    frames: Mapping[str, Schema] = field(default_factory=dict)

    @property
    def input_normalizer(self) -> Normalizer:
        return next(iter(self.inputs.values()))

    @property
    def target_normalizer(self) -> Normalizer | None:
        """That of the first target, unless it has `classes`."""
        first = next(iter(self.targets.values()), None)
        return first if isinstance(first, Normalizer) else None

    @property
    def classes(self) -> NDArray[Any] | None:
        first = next(iter(self.targets.values()), None)
        return first.classes if isinstance(first, Labels) else None

    @classmethod
    def of(cls, data: Dataset) -> "Preprocessing":
        """Standardize all values, and take single targets that are not floats for labels."""
        inputs = input_transforms(data)
        targets = {name: _usual_transform(x) for name, x in data.train.named_targets.items()}
        return cls.reading(data, inputs, targets or {OUTPUT: next(iter(inputs.values()))})

    @classmethod
    def reading(
        cls, data: Dataset, inputs: Mapping[str, Normalizer], targets: Mapping[str, Transform]
    ) -> "Preprocessing":
        """One for which new files are read as those of `data` were."""
        images = data.crop, data.levels or {}, _white_of(data)
        return cls(inputs, targets, data.schema, *images, data.frames)

    def going_on_with(self, data: Dataset) -> "Preprocessing":
        """For a fit. What its pixels mean must be what the model takes them for."""
        # A stated normalization is in the units of the data that bring it.
        result = self if data.mean is None else replace(self, white=_white_of(data))
        if self.schema is not None and data.schema is not None:
            result = replace(result, schema=self.schema.varied_by(data.schema))
        for name, split in data.splits.items():
            result.check_scale(f"the {name} inputs", split.inputs, data.input_shape)
        if data.levels is None:
            return result
        levels = {**data.levels, **(self.levels or {})}
        if others := [levels[kind] for kind in data.levels if levels[kind] != data.levels[kind]]:
            raise JariloValueError(
                "the model was trained on images of over 8 bits with another range of values: "
                f"read these with value_range={others[0]}"
            )
        return replace(result, levels=levels, white=result.white_for(data.input_shape))

    def white_for(self, shape: tuple[int, ...]) -> int | None:
        if self.white is None and self.levels is None and len(shape) == 3 and min(shape[:2]) > 1:
            return pixel_scale.white_from(
                self.input_normalizer.mean, self.input_normalizer.deviation
            )
        return self.white

    def check_scale(self, name: str, inputs: Samples, shape: tuple[int, ...]) -> None:
        if white := self.white_for(shape):
            mean, variance = self.input_normalizer.mean, self.input_normalizer.deviation**2
            has_greys = not np.allclose(variance, mean * (255 - mean))  # Only 0 and 255 reach that.
            pixel_scale.check(name, inputs, white, knows_greys=has_greys)

    def check_schema(self, schema: Schema | None) -> None:
        """Another table must give each input the meaning that it had in training."""
        if schema is None or self.schema is None:
            return
        ours, theirs = self.schema.input_names, schema.input_names
        # Release 0.1 took the # off a first heading.
        if len({tuple(folded(x).removeprefix("# ") for x in side) for side in (ours, theirs)}) > 1:
            raise JariloValueError(
                f"the model was trained on the inputs {listed(ours)}, "
                f"but this table gives {listed(theirs)}"
            )

    def state(self) -> State:
        """The first input and target have no name in their keys, as in release 0.1."""
        state: State = {"names": [list(self.inputs), list(self.targets)], "classes": None}
        for side, transforms in (("inputs", self.inputs), ("targets", self.targets)):
            for place, transform in enumerate(transforms.values()):
                saved = _saved(side, transform)
                state |= nest(str(place), saved) if place else saved
        state |= {"levels": self.levels, "white": self.white} | (
            {"crop": True} if self.crop else {}
        )
        if self.frames:
            state["frames"] = {name: schema.state() for name, schema in self.frames.items()}
        return state if self.schema is None else {**state, "schema": self.schema.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Preprocessing":
        def transforms(side: str, names: list[str]) -> dict[str, Any]:
            parts = (unnest(str(place), state) if place else state for place in range(len(names)))
            return {str(x): _restored(side, part) for x, part in zip(names, parts, strict=True)}

        inputs, targets = state["names"]
        if not inputs:
            raise JariloValueError("the saved names of the inputs are damaged")
        if (white := state["white"]) not in (None, pixel_scale.NO_PIXELS, 1, 255):
            raise JariloValueError("the saved scale of the pixels is damaged")
        return cls(
            transforms("inputs", inputs),
            transforms("targets", targets),
            Schema.from_state(state["schema"]) if "schema" in state else None,
            bool(state.get("crop")),
            depth.restored(state["levels"]),
            white,
            {name: Schema.from_state(x) for name, x in state.get("frames", {}).items()},
        )


def stated_normalizer(data: Dataset) -> Normalizer | None:
    """That of `Dataset.normalized`, which is for the first input."""
    if data.mean is None or data.deviation is None:
        return None
    pair, channels = (np.ravel(data.mean), np.ravel(data.deviation)), data.input_shape[-1]
    if any(len(part) not in (1, channels) for part in pair):
        raise JariloValueError(
            f"the samples have {channels} channels, but there are {len(pair[0])} means "
            f"and {len(pair[1])} deviations"
        )
    return Normalizer(*np.array(np.broadcast_arrays(*pair), np.float64))


def input_transforms(data: Dataset, *, standardize: bool = True) -> dict[str, Normalizer]:
    transforms: dict[str, Normalizer] = {}
    for name, values in data.train.named_inputs.items():
        if name in data.ids:
            transforms[name] = Ids()
        elif not transforms and (stated := stated_normalizer(data)):
            transforms[name] = stated
        else:
            transforms[name] = Normalizer.standardizing(values) if standardize else AS_THEY_ARE
    return transforms


def _usual_transform(targets: Samples) -> Transform:
    if targets.ndim == 1 and targets.dtype.kind != "f":
        return Labels(distinct(targets))
    if targets.dtype.kind == "U":
        raise JariloValueError(f"text targets must be one label each, not {targets.shape[1:]}")
    return Normalizer.standardizing(targets)


def _saved(side: str, transform: Transform) -> State:
    if isinstance(transform, Labels):
        ignored = {} if transform.ignore is None else {"ignore": transform.ignore}
        return {"classes": transform.classes.tolist(), **ignored}
    return {"ids": True} if isinstance(transform, Ids) else nest(side, vars(transform))


def _restored(side: str, state: Mapping[str, Any]) -> Transform:
    if side == "inputs" and state.get("ids"):
        return Ids()
    if side == "targets" and state.get("classes") is not None:
        ignore = int(state["ignore"]) if "ignore" in state else None
        return Labels(as_array("the saved classes", state["classes"], text=True), ignore)
    pair = np.array([state[f"{side}/mean"], state[f"{side}/deviation"]], np.float64)
    if pair.ndim != 2 or not np.isfinite(pair).all() or (pair[1] <= 0).any():
        raise JariloValueError(f"the saved normalization of the {side} is damaged")
    return Normalizer(*pair)


def _white_of(data: Dataset) -> int | None:
    if data.levels is not None:
        return 255
    if data.schema or next(iter(data.train.named_inputs)) in (*data.ids, *data.frames):
        return None
    return pixel_scale.white_of(data.train.inputs)
