"""How samples, as their files hold them, become what a net sees, and how its outputs turn back."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jarilo.data import depth, pixel_scale
from jarilo.data.dataset import Dataset, Split, as_array, distinct
from jarilo.data.lazy import Samples, in_blocks
from jarilo.data.names import folded, listed
from jarilo.data.schema import Schema
from jarilo.errors import JariloValueError
from jarilo.storage import State


@dataclass(frozen=True)
class Normalizer:
    """(x - mean) / deviation, with a pair for each channel or feature: the last axis."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]

    @classmethod
    def dividing(cls, divisor: float = 1.0) -> "Normalizer":
        return cls(np.zeros(1), np.full(1, float(divisor)))

    @classmethod
    def standardizing(cls, samples: Samples) -> "Normalizer":
        """The one that gives `samples` mean 0 and variance 1. A constant feature becomes 0."""
        mean, deviation = (_byte_moments if samples.dtype == np.uint8 else _moments)(samples)
        return cls(mean, np.where(deviation > 0, deviation, 1.0))

    @classmethod
    def given_with(cls, data: Dataset) -> "Normalizer | None":
        if data.mean is None or data.deviation is None:
            return None
        pair, channels = (np.ravel(data.mean), np.ravel(data.deviation)), data.input_shape[-1]
        if any(len(part) not in (1, channels) for part in pair):
            raise JariloValueError(
                f"the samples have {channels} channels, but there are {len(pair[0])} means "
                f"and {len(pair[1])} deviations"
            )
        return cls(*np.array(np.broadcast_arrays(*pair), np.float64))

    def apply(self, samples: Samples, dtype: DTypeLike) -> NDArray[Any]:
        result = np.empty(samples.shape, dtype)
        for rows, raw in in_blocks(samples):
            with np.errstate(over="ignore"):
                block = (raw - self.mean) / self.deviation
            if (largest := np.abs(block).max()) > np.finfo(result.dtype).max:
                raise JariloValueError(f"the data hold {largest:g}, too large for {result.dtype}")
            result[rows] = block
        return result

    def invert(self, values: NDArray[Any]) -> NDArray[Any]:
        restored = values * self.deviation + self.mean
        largest = np.abs(restored).max(initial=0, where=np.isfinite(restored))
        if largest > np.finfo(values.dtype).max:
            raise JariloValueError(
                f"a prediction is {largest:g}, too large for {values.dtype}: train in float64"
            )
        # In float32, large values that vary little would lose the digits that tell them apart.
        is_coarse = (np.abs(self.mean) > 2**12 * self.deviation).any()
        return restored if is_coarse else restored.astype(values.dtype)


def is_constant(low: float, high: float) -> bool:
    """Whether values from `low` to `high` differ only by the rounding of float64 or float32."""
    span, peak = high - low, max(abs(low), abs(high))
    if span <= min(1e-12 * peak, 0.5) or 1e-17 < peak < 2**-50:
        return True
    if 1e-30 < span <= min(2**-21 * peak, 0.01):  # as a float32 is, or as a file spells one
        return all(x in (float(np.float32(x)), float(str(np.float32(x)))) for x in (low, high))
    return 1e-18 < peak < 1e-6 and low <= 0 <= high and _is_last_bits(-low) and _is_last_bits(high)


def _is_last_bits(value: float) -> bool:
    """Terms that should cancel leave a small multiple of a power of two, which a file may round."""
    fraction, exponent = math.frexp(value)
    rounded = [float(f"{2.0 ** (exponent - n):.{digits}e}") for n in (0, 1) for digits in (1, 2, 3)]
    return abs(32 * fraction - round(32 * fraction)) < 1e-4 or (value < 1e-12 and value in rounded)


def _channels(samples: Samples) -> int:
    return samples.shape[-1] if samples.ndim > 1 else 1


def _blocks(samples: Samples) -> Iterator[NDArray[Any]]:
    """With a column for each channel. One layout makes the order of the sums the same for all."""
    for _, block in in_blocks(samples):
        yield np.ascontiguousarray(block).reshape(-1, _channels(samples))


def _moments(samples: Samples) -> tuple[NDArray[Any], NDArray[Any]]:
    count = samples.size // _channels(samples)
    # A power of two scales exactly, and keeps the squares of huge and tiny values in range.
    ends = np.array([(block.min(0), block.max(0)) for block in _blocks(samples)], np.float64)
    unit = np.ldexp(0.5, np.frexp(np.abs(ends).max((0, 1)))[1])
    mean = sum((block / unit).sum(0, dtype=np.float64) for block in _blocks(samples)) / count
    squares = sum(np.square(x / unit - mean).sum(0, dtype=np.float64) for x in _blocks(samples))
    low, high = ends.min((0, 1)), ends.max((0, 1))
    are_constant = list(map(is_constant, low.tolist(), high.tolist()))
    deviation = np.where(are_constant, 0, np.sqrt(squares / count) * unit)
    return np.clip(mean * unit, low, high), deviation


def _byte_moments(samples: Samples) -> tuple[NDArray[Any], NDArray[Any]]:
    """Sums of integers are exact, and for a set of pictures several times as fast."""
    count = samples.size // _channels(samples)
    sums, squares = np.zeros((2, _channels(samples)), np.int64)
    for block in _blocks(samples):
        sums += block.sum(0, dtype=np.int64)
        squares += np.square(block, dtype=np.uint16).sum(0, dtype=np.int64)
    spread = count * squares.astype(object) - sums.astype(object) ** 2  # It may pass 64 bits.
    return sums / count, np.sqrt(spread.astype(np.float64)) / count


@dataclass(frozen=True)
class Encoding:
    """A model's normalizers. A classifier has `classes`, its labels by output, and no `targets`.

    A model that has learnt from a table has its `schema`. `crop` and `levels` are those of
    `read_images`, and a model of release 0.1 has None for `levels`. `white` is the pixels' scale.
    """

    inputs: Normalizer
    targets: Normalizer | None = None
    classes: NDArray[Any] | None = None
    schema: Schema | None = None
    crop: bool = False
    levels: depth.Levels | None = field(default_factory=dict)
    white: int | None = None

    @classmethod
    def standard(cls, train: Split, inputs: Normalizer | None = None) -> "Encoding":
        """Standardize all values, and take single targets that are not floats for labels."""
        inputs, targets = inputs or Normalizer.standardizing(train.inputs), train.targets
        if targets is None:
            return cls(inputs, inputs)
        if targets.ndim == 1 and targets.dtype.kind != "f":
            return cls(inputs, classes=distinct(np.asarray(targets)))
        if targets.dtype.kind == "U":
            raise JariloValueError(f"text targets must be one label each, not {targets.shape[1:]}")
        return cls(inputs, Normalizer.standardizing(targets))

    @classmethod
    def of(cls, data: Dataset) -> "Encoding":
        """The standard one, with what the data say of themselves."""
        return cls.standard(data.train, Normalizer.given_with(data)).read_as(data)

    def read_as(self, data: Dataset) -> "Encoding":
        """The same, for new files that are to be read as those of `data` were."""
        levels, white = data.levels or {}, _white_of(data)
        return replace(self, schema=data.schema, crop=data.crop, levels=levels, white=white)

    def going_on_with(self, data: Dataset) -> "Encoding":
        """For a fit. What its pixels mean must be what the model takes them for."""
        # A stated normalization is in the units of the data that bring it.
        result = self if data.mean is None else replace(self, white=_white_of(data))
        for name, split in data.splits.items():
            result.check_scale(f"the {name} inputs", split.inputs, data.input_shape)
        if data.levels is None:
            return result
        levels = {**data.levels, **(self.levels or {})}
        if others := [levels[kind] for kind in data.levels if levels[kind] != data.levels[kind]]:
            raise JariloValueError(
                "the model has learnt images of over 8 bits with another range of values: "
                f"read these with value_range={others[0]}"
            )
        return replace(result, levels=levels, white=result.white_for(data.input_shape))

    def white_for(self, shape: tuple[int, ...]) -> int | None:
        if self.white is None and self.levels is None and len(shape) == 3 and min(shape[:2]) > 1:
            return pixel_scale.white_from(self.inputs.mean, self.inputs.deviation)
        return self.white

    def check_scale(self, name: str, inputs: Samples, shape: tuple[int, ...]) -> None:
        if white := self.white_for(shape):
            mean, variance = self.inputs.mean, self.inputs.deviation**2
            has_greys = not np.allclose(variance, mean * (255 - mean))  # Only 0 and 255 reach that.
            pixel_scale.check(name, inputs, white, knows_greys=has_greys)

    def check_schema(self, schema: Schema | None) -> None:
        """Another table must give each input the meaning that the model has learnt."""
        if schema is None or self.schema is None:
            return
        ours, theirs = self.schema.input_names, schema.input_names
        # Release 0.1 took the # off a first heading.
        if len({tuple(folded(x).removeprefix("# ") for x in side) for side in (ours, theirs)}) > 1:
            raise JariloValueError(
                f"the model has learnt from the inputs {listed(ours)}, "
                f"but this table gives {listed(theirs)}"
            )

    def class_indices(self, labels: Samples, split: str) -> NDArray[np.int32]:
        assert self.classes is not None
        found, places = np.unique(np.asarray(labels), return_inverse=True)
        index = {label: place for place, label in enumerate(self.classes.tolist())}
        if unknown := [label for label in found.tolist() if label not in index]:
            known = np.array2string(self.classes, separator=", ", threshold=20)
            raise JariloValueError(
                f"the {split} label {unknown[0]!r} is none of the classes {known}"
            )
        return np.array([index[label] for label in found.tolist()], np.int32)[places.ravel()]

    def state(self) -> State:
        state: State = {"classes": None if self.classes is None else self.classes.tolist()}
        for name, normalizer in (("inputs", self.inputs), ("targets", self.targets)):
            if normalizer is not None:
                state |= {f"{name}/{part}": values for part, values in vars(normalizer).items()}
        state |= {"crop": True} if self.crop else {}
        state |= {"levels": self.levels, "white": self.white}
        return state if self.schema is None else {**state, "schema": self.schema.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Encoding":
        def normalizer(name: str) -> Normalizer:
            pair = np.array([state[f"{name}/mean"], state[f"{name}/deviation"]], np.float64)
            if pair.ndim != 2 or not np.isfinite(pair).all() or (pair[1] <= 0).any():
                raise JariloValueError(f"the saved normalization of the {name} is damaged")
            return Normalizer(*pair)

        schema = Schema.from_state(state["schema"]) if "schema" in state else None
        if "levels" not in state and "white" not in state:  # as in release 0.1
            state = {**state, "levels": None, "white": None}
        levels, white = depth.restored(state["levels"]), state["white"]
        if white not in (None, pixel_scale.NO_PIXELS, 1, 255):
            raise JariloValueError("the saved scale of the pixels is damaged")
        reading = schema, bool(state.get("crop")), levels, white
        if state["classes"] is None:
            return cls(normalizer("inputs"), normalizer("targets"), None, *reading)
        classes = as_array("the saved classes", state["classes"], text=True)
        return cls(normalizer("inputs"), None, classes, *reading)


def _white_of(data: Dataset) -> int | None:
    if data.levels is not None:
        return 255
    return None if data.schema else pixel_scale.white_of(data.train.inputs)
