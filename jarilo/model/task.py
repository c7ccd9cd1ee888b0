"""Fitting a user's data to a net: the shapes, the kind of loss, and the encoding."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo.data import Dataset, Split
from jarilo.data.dataset import INPUT, OUTPUT, distinct, full_scale_of
from jarilo.data.lazy import Samples, in_blocks
from jarilo.data.preprocessing import Preprocessing, stated_normalizer
from jarilo.data.schema import Schema
from jarilo.data.transforms import Labels, Normalizer
from jarilo.devices import Shape
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.model import frames
from jarilo.units import Deconv, Layer

Pair = tuple[ArrayLike, ArrayLike | None]
# Samples that judge a model, or the share of the training samples that is held out for that.
Held = Pair | float | None


def as_dataset(
    inputs: ArrayLike | Dataset | None,
    targets: ArrayLike | None,
    validation: Held,
    test: Held,
    own: Dataset | None = None,
    *,
    seed: int = 0,
    encoding: Preprocessing | None = None,
    width: int = 0,
) -> Dataset | None:
    """The data that were given to `fit`, or else the workflow's `own`.

    A frame is read for the model with this `encoding`, and this `width` of its input if known.
    """
    held = {"validation": validation, "test": test}
    shares: dict[str, Any] = {name: x for name, x in held.items() if isinstance(x, Real)}
    pairs = {name: x for name, x in held.items() if x is not None and name not in shares}
    if inputs is None or isinstance(inputs, Dataset):
        data = inputs or own
        if targets is not None or pairs or (shares and data is None):
            raise JariloTypeError("targets, validation and test go with arrays of inputs")
    else:
        schema = frames.schema_for(inputs, targets, encoding, width)
        train = Split(frames.as_inputs(inputs, schema), targets)
        others: dict[str, Any] = {name: _as_split(name, x, schema) for name, x in pairs.items()}
        data = Dataset(train, **others, full_scale=full_scale_of(train), schema=schema)
    return data.split(**shares, seed=seed) if data and shares else data


def _as_split(name: str, pair: Held, schema: Schema | None) -> Split:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise JariloTypeError(
            f"{name} must be a pair: (inputs, targets), or (inputs, None); or a share, such as 0.1"
        )
    try:
        return Split(frames.as_inputs(pair[0], schema), pair[1])
    except (JariloTypeError, JariloValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def shaped(name: str, samples: Samples, shape: Shape) -> Samples:
    """`samples` with this sample shape. Only flattening and axes of one may differ.

    Any other reshaping, such as of channels-first images, would scramble them.
    """
    given = shape if samples.shape == (0,) else samples.shape[1:]
    sizes, wanted = ([size for size in sizes if size != 1] for sizes in (given, shape))
    if math.prod(given) != math.prod(shape) or (
        sizes != wanted and min(len(sizes), len(wanted)) > 1
    ):
        hint = "; add an axis for the samples" if samples.size == math.prod(shape) != 1 else ""
        raise JariloValueError(f"{name} must have shape {shape} each, not {given}{hint}")
    return samples.reshape(len(samples), *shape)


def is_classification(train: Split, last: Layer, binary: bool = False) -> bool:
    """One target for each sample is a label, if the net can tell classes apart.

    With the `binary` loss, one output tells two classes apart, and several are each a yes or a no.
    """
    has_one_each = train.targets is not None and train.targets.size == len(train)
    return has_one_each and (_outputs(last) == 1 if binary else _outputs(last) > 1)


def conform(data: Dataset, input_shape: Shape, last: Layer, *, binary: bool = False) -> Dataset:
    """`data` in the shapes of a net whose final layer is `last`."""
    output_shape, labelled = last.output.shape[1:], is_classification(data.train, last, binary)
    splits: dict[str, Any] = {}
    for name, split in data.splits.items():
        inputs, targets = shaped(f"the {name} inputs", split.inputs, input_shape), split.targets
        if targets is None:
            if output_shape != input_shape:
                demand = f"with no targets, {last.label} must restore the inputs"
                targets = _as_outputs(demand, inputs, last)
        elif labelled:
            targets = shaped(f"the {name} labels", targets, ())
        elif targets.dtype.kind == "U":
            raise JariloTypeError(f"text labels need {last.label} to have an output for each class")
        else:
            targets = _as_outputs(f"{last.label} must match the {name} targets", targets, last)
        splits[name] = Split(inputs, targets, split.weights)
        if binary and not labelled:
            _check_shares(name, splits[name].effective_targets, data.full_scale)
    return replace(data, **splits)


def choose_encoding(
    data: Dataset, last: Layer, *, standardize: bool, binary: bool = False
) -> Preprocessing:
    """The encoding for data that `conform` has shaped, from the training split alone."""
    train, inputs = data.train, stated_normalizer(data)
    if inputs is None:
        inputs = Normalizer.standardizing(train.inputs) if standardize else Normalizer.dividing(1)
    if train.targets is not None and is_classification(train, last, binary):
        classes = _classes(np.asarray(train.targets), last, binary)
        return Preprocessing.reading(data, {INPUT: inputs}, {OUTPUT: Labels(classes)})
    if binary:
        targets = Normalizer.dividing(data.full_scale)
    elif not standardize:
        targets = inputs if data.mean is None else Normalizer.dividing(1)
    elif last.activation != "linear":
        # Standardized targets would lie outside of what such an output can reach.
        peak = max(
            np.abs(block, dtype=np.float64).max() for _, block in in_blocks(train.effective_targets)
        )
        targets = Normalizer.dividing(max(data.full_scale, peak))
    else:
        targets = inputs if train.targets is None else Normalizer.standardizing(train.targets)
    return Preprocessing.reading(data, {INPUT: inputs}, {OUTPUT: targets})


def check_encoding(
    encoding: Preprocessing, train: Split, last: Layer, *, binary: bool = False
) -> None:
    """A later `fit` keeps the first one's encoding, so it must be the same kind of task."""
    labelled = is_classification(train, last, binary)
    if labelled != (encoding.classes is not None):
        given, former = ("labels", "values") if labelled else ("values", "labels")
        raise JariloValueError(f"these targets are {given}, but the model has learnt {former}")
    check_outputs(encoding, last, binary=binary)


def check_outputs(encoding: Preprocessing, last: Layer, *, binary: bool = False) -> None:
    """Layers may have been added since the encoding was chosen."""
    if encoding.classes is not None and len(encoding.classes) != _outputs(last) + binary:
        raise JariloValueError(
            f"the model has learnt {len(encoding.classes)} classes, "
            f"but {last.label} has {_outputs(last)} outputs"
        )
    channels = last.output.shape[-1]
    if encoding.target_normalizer is not None and encoding.target_normalizer.mean.size not in (
        1,
        channels,
    ):
        raise JariloValueError(
            f"the model has learnt {encoding.target_normalizer.mean.size} targets, "
            f"but {last.label} has {channels}"
        )


def _check_shares(split: str, targets: Samples, full_scale: float) -> None:
    for _, block in in_blocks(targets):
        if (outside := block[(block < 0) | (block > full_scale)]).size:
            raise JariloValueError(
                f"binary cross-entropy needs targets from 0 to {full_scale:g}, "
                f"but the {split} targets hold {outside[0]:g}"
            )


def _as_outputs(demand: str, targets: Samples, last: Layer) -> Samples:
    """`targets` in the shape of the net's output. If they do not fit, the net may be at fault."""
    made = last.output.shape[1:]
    try:
        return shaped("they", targets, made)
    except JariloValueError:
        fault = f"{demand}, which have shape {targets.shape[1:]} each, but it makes {made}"
        if len(made) == 3 and last.root.units_of(Deconv):
            fault += ": a Deconv makes the smallest image that fits, unless it has an "
            fault += "output_sample_shape"
        raise JariloValueError(fault) from None


def _outputs(last: Layer) -> int:
    return math.prod(last.output.shape[1:])


def _classes(labels: NDArray[Any], last: Layer, binary: bool) -> NDArray[Any]:
    outputs, found = _outputs(last) + binary, distinct(labels)
    has = f"{last.label} has {'one output, for 2 classes' if binary else f'{outputs} outputs'}"
    if found.dtype.kind == "f" and (found != np.round(found)).any():
        raise JariloValueError(
            f"{has}, so one target for each sample must be a label, "
            f"not {found[found != np.round(found)][0]:g}; for regression, give it one output"
            + " and the squared error"
            * binary
        )
    if found.dtype.kind in "iuf" and found[0] >= 0 and found[-1] < outputs:
        return np.arange(outputs)  # Some classes may be absent from these samples.
    if len(found) != outputs:
        listed = np.array2string(found, separator=", ", threshold=20)
        raise JariloValueError(f"{has}, but there are {len(found)} labels: {listed}")
    return found
