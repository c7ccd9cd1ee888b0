"""Samples in the form in which their files hold them, and their splits."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo import validation
from jarilo.data.depth import Levels
from jarilo.data.holdout import find_copies, hold_out
from jarilo.data.lazy import LazySamples, Samples, in_blocks, subset
from jarilo.data.names import in_order
from jarilo.data.schema import Schema
from jarilo.data.tokens import Tokens
from jarilo.errors import JariloTypeError, JariloValueError

Columns = dict[str, Samples]
Change = Callable[[Columns, Columns], tuple[Columns, Columns]]  # of inputs and targets
Given = ArrayLike | Mapping[str, ArrayLike]

INPUT, OUTPUT = "input", "output"  # the names of a lone input and a lone target
SPLIT_NAMES = ("train", "validation", "test")
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def squeezed(shape: tuple[int, ...]) -> list[int]:
    """Axes of one change nothing: a column of single values is as good as a flat list of them."""
    return [size for size in shape if size != 1]


def as_samples(name: str, values: ArrayLike, *, text: bool = False) -> Samples:
    """`values` with a row for each sample: finite numbers, or `text` if allowed.

    What lies in a file stays there, and is checked as it is read.
    """
    if isinstance(values, LazySamples):
        return values
    if isinstance(values, np.memmap) and values.ndim > 1 and values.dtype.kind in "biuf":
        return _mapped(name, values)
    return as_array(name, values, text=text)


def as_array(name: str, values: ArrayLike, *, text: bool = False) -> NDArray[Any]:
    try:
        samples = np.asarray(values)
        if samples.dtype == object:
            # As pandas hands over a column: let numpy find the type of what is inside.
            samples = np.array(samples.tolist())
    except ValueError as error:
        raise JariloValueError(f"{name} must all have one shape: {error}") from error
    is_all_text = samples is values and samples.dtype.kind == "U"
    if text and samples.dtype.kind in "UO" and not is_all_text:
        _refuse_gaps(name, np.asarray(values, object))
    if samples.dtype.kind not in ("biufU" if text else "biuf"):
        raise JariloTypeError(f"{name} must be numbers{' or text' * text}, not {samples.dtype}")
    if samples.ndim == 0:
        raise JariloValueError(f"{name} must have a row for each sample, not be one value")
    return _finite(name, samples, range(len(samples)))


def _finite(name: str, samples: NDArray[Any], numbers: range | NDArray[Any]) -> NDArray[Any]:
    if samples.dtype.kind == "f" and not (finite := np.isfinite(samples)).all():
        place = np.unravel_index(finite.argmin(), samples.shape)
        raise JariloValueError(
            f"{name} must be finite, but sample {numbers[place[0]]} has {samples[place]}"
        )
    return samples


def _mapped(name: str, values: "np.memmap[Any, Any]") -> LazySamples:
    name = f"{name} in {values.filename}" if values.filename else name
    return LazySamples(
        lambda places: _finite(name, np.asarray(values[places]), places),
        np.arange(len(values)),
        values.shape[1:],
        values.dtype,
    )


def _refuse_gaps(name: str, items: NDArray[Any]) -> None:
    """Among text, numpy spells a missing value out, and "nan" would become a class."""
    for place, item in np.ndenumerate(np.atleast_1d(items)):
        if item is None or (isinstance(item, float | np.floating) and not np.isfinite(item)):
            raise JariloValueError(f"{name} must all be there, but sample {place[0]} has {item}")


def as_columns(role: str, values: Given, *, text: bool = False) -> Columns:
    """`role` is "inputs" or "targets". A plain array gets the usual name of those."""
    if not isinstance(values, Mapping):
        return {INPUT if role == "inputs" else OUTPUT: as_samples(f"the {role}", values, text=text)}
    if not values or not all(isinstance(name, str) for name in values):
        raise JariloTypeError(f"a dict of {role} must have names for keys, not {list(values)}")
    return {name: as_samples(f"the {role} {name!r}", x, text=text) for name, x in values.items()}


def check_lengths(**roles: Columns) -> None:
    """Each column must have a row for each sample."""
    lengths = [
        (len(values), role if len(columns) == 1 else f"{role} {name!r}")
        for role, columns in roles.items()
        for name, values in columns.items()
    ]
    if odd := [x for x in lengths if x[0] != lengths[0][0]]:
        raise JariloValueError("there are {} {} but {} {}".format(*lengths[0], *odd[0]))


class Split:
    """Inputs with their labels or target values. Without those, each input is its own target.

    Either may be a dict of arrays, for a net with several inputs or outputs. `weights` say how much
    each sample counts in the loss.
    """

    def __init__(
        self, inputs: Given, targets: Given | None = None, weights: ArrayLike | None = None
    ) -> None:
        self.named_inputs = as_columns("inputs", inputs)
        columns = {} if targets is None else as_columns("targets", targets, text=True)
        # Single labels are few, and are needed all at once.
        self.named_targets = {
            name: np.asarray(x) if x.size == len(x) else x for name, x in columns.items()
        }
        self.weights = None if weights is None else _as_weights(weights)
        for values in self.named_inputs.values():
            if not values.size:
                raise JariloValueError(
                    f"there are no samples: the inputs have shape {values.shape}"
                )
        weighted: Columns = {} if self.weights is None else {"": self.weights}
        check_lengths(inputs=self.named_inputs, targets=self.named_targets, weights=weighted)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def inputs(self) -> Samples:
        """The first of the `named_inputs`, which for most nets is the only one."""
        return next(iter(self.named_inputs.values()))

    @property
    def targets(self) -> Samples | None:
        return next(iter(self.named_targets.values()), None)

    @property
    def effective_targets(self) -> Samples:
        """The targets, or for an autoencoder the inputs."""
        return self.inputs if self.targets is None else self.targets

    def changed(self, change: Change) -> "Split":
        """The same samples, with what `change` makes of the inputs and the targets."""
        inputs, targets = change(self.named_inputs, self.named_targets)
        return Split(inputs, targets or None, self.weights)

    def parts(self) -> "Iterator[Split]":
        """All the samples, in one piece unless they are streamed."""
        yield self

    def subset(self, rows: NDArray[Any]) -> "Split":
        inputs, targets = (
            {name: subset(values, rows) for name, values in columns.items()}
            for columns in (self.named_inputs, self.named_targets)
        )
        return Split(inputs, targets or None, None if self.weights is None else self.weights[rows])


def _as_weights(values: ArrayLike) -> NDArray[np.float64]:
    weights = as_array("the sample weights", values).astype(np.float64)
    if weights.size != len(weights):
        raise JariloValueError(f"a sample has one weight, but these have shape {weights.shape}")
    if (negative := np.flatnonzero(weights < 0)).size:
        raise JariloValueError(f"sample {negative[0]} has a negative weight")
    return weights.ravel()


@dataclass(frozen=True)
class Dataset:
    """A training split and the splits that are held out.

    An RMSE is reported as a share of `full_scale`, which is 255 for 8-bit pictures.
    In training, an image is mirrored by chance if `flip` is set, and moved by up to `shift` pixels.
    A `mean` and a `deviation` take the place of those of the training inputs. `stream` says whether
    to read each minibatch as it is needed, and by default the set's size decides.
    `schema`, `crop` and `levels` say how a reader has made the samples, for it to read more alike.
    `class_names` are what a report calls the labels 0, 1 and so on.
    `ids` names the inputs that a net takes as integers, with no normalization.
    `frames` has the schemas of those among several inputs that were tables.
    `former` makes the splits as release 0.1 did, where that differs, for its runs to resume on.
    """

    train: Split
    validation: Split | None = None
    test: Split | None = None
    full_scale: float = 1.0
    flip: bool = False
    shift: int = 0
    mean: float | Sequence[float] | None = None
    deviation: float | Sequence[float] | None = None
    stream: bool | None = None
    schema: Schema | None = None
    crop: bool = False
    class_names: Sequence[str] | None = None
    former: "Callable[[], Dataset] | None" = field(default=None, repr=False, compare=False)
    levels: Levels | None = None
    ids: Collection[str] = ()
    frames: Mapping[str, Schema] = field(default_factory=dict)

    def __post_init__(self) -> None:
        validation.number("full_scale", self.full_scale, above=0)
        validation.switch("flip", self.flip)
        validation.integer("shift", self.shift, least=0, most=2**20)
        if not all(isinstance(split, Split) for split in [self.train, *self.splits.values()]):
            raise JariloTypeError("the parts of a Dataset must be Splits: Split(inputs, targets)")
        if self.class_names is not None and not _are_names(self.class_names):
            raise JariloTypeError(f"class_names must be a list of texts, not {self.class_names!r}")
        if self.stream is not None:
            validation.switch("stream", self.stream)
        if self.mean is not None or self.deviation is not None:
            for name, above in (("mean", None), ("deviation", 0)):
                for value in np.ravel(getattr(self, name)).tolist():
                    validation.number(name, value, above=above)
        if isinstance(self.ids, str) or {*self.ids} - {*self.train.named_inputs}:
            inputs = list(self.train.named_inputs)
            raise JariloValueError(f"ids must list some of the inputs {inputs}, not {self.ids!r}")
        for name, split in self.splits.items():
            if (split.targets is None) != (self.train.targets is None):
                raise JariloValueError(f"of the train and {name} splits, only one has targets")
            if split.weights is not None and not split.weights.any():
                raise JariloValueError(f"all the {name} samples have a weight of zero")
            _check_alike(name, "inputs", self.train.named_inputs, split.named_inputs)
            _check_alike(name, "targets", self.train.named_targets, split.named_targets)

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that are there, by name, in the order in which an epoch serves them."""
        return {name: split for name in SPLIT_NAMES if (split := getattr(self, name)) is not None}

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train.inputs.shape[1:] or (1,)

    @property
    def classes(self) -> NDArray[Any] | None:
        """The training labels, sorted, if each sample has one target and that is not a float."""
        targets = self.train.targets
        if targets is None or targets.size != len(targets) or targets.dtype.kind == "f":
            return None
        return distinct(np.asarray(targets))

    @property
    def outputs(self) -> int:
        """How many outputs a net needs: one for each class, or for each target value."""
        classes = self.classes
        return (
            math.prod(self.train.effective_targets.shape[1:]) if classes is None else len(classes)
        )

    def split(self, *, validation: float = 0.0, test: float = 0.0, seed: int = 0) -> "Dataset":
        """Hold these shares of the training samples out, of each class alike, with their copies."""
        how = {"validation": validation, "test": test, "seed": seed}
        copies = find_copies(*self.train.named_inputs.values()) if validation or test else None
        former = None if copies is None and not self.former else partial(self.split_formerly, how)
        return replace(self._split(how, copies), former=former)

    def split_formerly(self, how: dict[str, Any]) -> "Dataset":
        return (self.former() if self.former else self)._split(how, None)

    def _split(self, how: dict[str, Any], copies: NDArray[Any] | None) -> "Dataset":
        rows = hold_out(len(self.train), _strata(self.train.targets, copies), **how, copies=copies)
        if taken := [name for name in rows if name != "train" and name in self.splits]:
            raise JariloValueError(f"these data have a {taken[0]} set already")
        parts: dict[str, Any] = {name: self.train.subset(chosen) for name, chosen in rows.items()}
        return replace(self, **parts)

    def normalized(
        self, *, mean: float | Sequence[float], deviation: float | Sequence[float]
    ) -> "Dataset":
        """The same data for a net that expects this normalization, in the data's own units."""
        return replace(self, mean=mean, deviation=deviation)

    def augmented(self, *, flip: bool = False, shift: int = 0) -> "Dataset":
        """The same images, flipped and shifted anew at each training step."""
        return replace(self, flip=flip, shift=shift)

    def without_targets(self) -> "Dataset":
        """The same inputs for an autoencoder."""
        bare: dict[str, Any] = {
            name: split.changed(lambda x, _: (x, {})) for name, split in self.splits.items()
        }
        return replace(self, **bare, former=self.former and partial(_without_targets, self.former))


def _without_targets(make: Callable[[], Dataset]) -> Dataset:
    return make().without_targets()


def distinct(labels: Samples) -> NDArray[Any]:
    # By blocks, since sorting a copy of many long names takes much memory.
    found = np.unique(np.concatenate([np.unique(block) for _, block in in_blocks(labels)]))
    return np.array(in_order(found.tolist())) if found.dtype.kind == "U" else found


def full_scale_of(train: Split) -> float:
    """255 if the targets are 8-bit pictures, and otherwise 1."""
    targets = train.effective_targets
    # Bytes that are only 0 or 1 are a mask, and a row of them may be several counts.
    may_be_pictures = targets.dtype == np.uint8 and (targets.ndim > 2 or train.targets is None)
    may_be_pictures &= len(train.named_targets) < 2
    return 255 if may_be_pictures and any(x.max() > 1 for _, x in in_blocks(targets)) else 1


def _strata(targets: Samples | None, copies: NDArray[Any] | None) -> NDArray[Any] | None:
    """The targets, if they may be labels: text, or whole numbers that recur beyond copies."""
    if targets is None or targets.size != len(targets):
        return None
    labels = np.ravel(targets)
    if labels.dtype.kind == "U":
        return labels
    found = np.unique(labels)
    count = len(labels if copies is None or len(found) <= 2 else np.unique(copies))
    return labels if 2 * len(found) <= count and not (found % 1).any() else None


def _are_names(names: object) -> bool:
    return isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)


def _check_alike(split: str, role: str, train: Columns, other: Columns) -> None:
    if train.keys() != other.keys():
        raise JariloValueError(
            f"the {split} split has the {role} {list(other)}, but the train split {list(train)}"
        )
    for name in train:
        ours, theirs = train[name].shape[1:], other[name].shape[1:]
        are_ragged = isinstance(train[name], Tokens) and isinstance(other[name], Tokens)
        if squeezed(ours) != squeezed(theirs) and not are_ragged:
            raise JariloValueError(
                f"a sample's {role}{f' {name!r}' * (len(train) > 1)} have shape {theirs} in the "
                f"{split} split, but {ours} in the train split"
            )
