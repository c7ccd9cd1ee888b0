"""Matching a data set's columns to a net: their names, their shapes, and which hold labels."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo.data import Dataset
from jarilo.data.dataset import INPUT, OUTPUT, Columns, distinct, squeezed
from jarilo.data.lazy import Samples, in_blocks
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.tokenizer import Tokenizer
from jarilo.data.transforms import Labels, Normalizer
from jarilo.devices import Shape
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.model import language
from jarilo.units import Deconv, Layer, Vocabulary

_NEW_TASK = ": for another task, call remove_head and add a new one"
_WHOLE = re.compile(r"-?[0-9]{1,15}(\.0)?")


class Source(NamedTuple):
    """One of a net's inputs."""

    layer: Layer
    shape: Shape
    ids: bool = False
    tokenizer: Tokenizer | None = None


class Target(NamedTuple):
    """One of a net's outputs, and what its loss takes: "labels", "values", "binary" or "auto".

    Labels have their classes on the output's `axis`, and one that equals `ignore` does not count.
    Values are standardized if `scaled`, and by their median if that is "robust".
    A Vocabulary takes "tokens", which are labels even where none are given.
    """

    layer: Layer
    kind: str = "auto"
    ignore: int | None = None
    axis: int = -1
    scaled: bool | str = True
    classes: NDArray[Any] | None = None  # the names that a checkpoint has for its outputs

    @property
    def shape(self) -> Shape:
        return self.layer.output.shape[1:]

    def label_shape(self, targets: Samples | None) -> Shape | None:
        """That of a sample's labels: () for one, or that of its positions. None for values."""
        if self.kind == "tokens":
            return self.shape[:-1]
        if targets is None or self.kind == "values":
            return None
        given, made = math.prod(targets.shape[1:]), math.prod(self.shape)
        if self.kind == "binary":  # One output tells two classes apart; several are each a yes.
            return () if given == made == 1 else None
        if given == 1 < made:
            return ()
        positions = tuple(np.delete(self.layer.output.shape, self.axis).tolist()[1:])
        return positions if given == math.prod(positions) < made else None

    def class_count(self, *, per_position: bool) -> int:
        if self.kind == "binary":
            return math.prod(self.shape) + 1
        return self.layer.output.shape[self.axis] if per_position else math.prod(self.shape)


Sources = Mapping[str, Source]
Targets = Mapping[str, Target]


def shaped(name: str, samples: Samples, shape: Shape) -> Samples:
    """`samples` with this sample shape. Only flattening and axes of one may differ.

    Any other reshaping, such as of channels-first images, would scramble them.
    """
    given = shape if samples.shape == (0,) else samples.shape[1:]
    sizes, wanted = squeezed(given), squeezed(shape)
    if math.prod(given) != math.prod(shape) or (
        sizes != wanted and min(len(sizes), len(wanted)) > 1
    ):
        hint = "; add an axis for the samples" if samples.size == math.prod(shape) != 1 else ""
        if sizes[1:] + sizes[:1] == wanted:
            hint = "; move the channels to the last axis"
        raise JariloValueError(f"{name} must have shape {shape} each, not {given}{hint}")
    return samples.reshape(len(samples), *shape)


def conform(data: Dataset, sources: Sources, targets: Targets) -> Dataset:
    """`data` with the net's names, order and shapes."""

    def change(split: str, inputs: Columns, given: Columns) -> tuple[Columns, Columns]:
        inputs = conform_inputs(f"the {split} inputs", inputs, sources)
        is_language = len(inputs) == 1 and [x.kind for x in targets.values()] == ["tokens"]
        if not given and not is_language:
            return inputs, _restored_inputs(split, inputs, targets, data.full_scale)
        given, conformed = given and _by_names("outputs", given, targets), {}
        for name, target in targets.items():
            if not isinstance(head := target.layer, Vocabulary):
                conformed[name] = _conform_target(split, given[name], target, data.full_scale)
                continue
            ids = inputs[language.input_name(head, {x: y.layer for x, y in sources.items()})]
            if (
                labels := language.labels_of(head, ids, given.get(name), target.ignore)
            ) is not None:
                conformed[name] = labels
        return inputs, conformed

    splits: dict[str, Any] = {
        name: x.changed(partial(change, name)) for name, x in data.splits.items()
    }
    return replace(data, **splits, ids=[name for name, x in sources.items() if x.ids])


def conform_inputs(what: str, inputs: Columns, sources: Sources) -> Columns:
    return {
        name: shaped(f"{what} {name!r}" if len(sources) > 1 else what, values, sources[name].shape)
        for name, values in _by_names("inputs", inputs, sources).items()
    }


def labels_for(labels: Samples, target: Target) -> Labels:
    """The classes that the training labels show, one for each of the net's outputs."""
    if target.kind == "tokens":
        return Labels(np.arange(target.shape[-1]), -1)
    count, found = target.class_count(per_position=labels.ndim > 1), distinct(labels)
    found = found[found != target.ignore]
    outputs = "one output, for 2 classes" if target.kind == "binary" else f"{count} outputs"
    has = f"{target.layer.label} has {outputs}"
    if found.dtype.kind == "f" and (fractions := found[found % 1 != 0]).size:
        raise JariloValueError(
            f"{has}, so one target for each sample must be a label, not {fractions[0]:g}; "
            "for regression, give it one output and the squared error"
        )
    if (named := _named_classes(target, found, count)) is not None:
        return Labels(named, target.ignore)
    if found.dtype.kind in "iuf" and found.size and found[0] >= 0 and found[-1] < count:
        return Labels(np.arange(count), target.ignore)  # These samples may lack some classes.
    if len(found) != count:
        listed = np.array2string(found, separator=", ", threshold=20)
        hint = "; if one marks what does not count, name it as ignore_label" * (labels.ndim > 1)
        raise JariloValueError(f"{has}, but there are {len(found)} labels: {listed}{hint}")
    return Labels(found, target.ignore)


def _named_classes(target: Target, found: NDArray[Any], count: int) -> NDArray[Any] | None:
    """A checkpoint's classes, if the labels `found` mean those. It keeps even numbers as text."""
    if (names := target.classes) is None or len(names) != count:
        return None
    if found.dtype.kind == "U":
        return names
    if found.dtype.kind not in "iuf" or not all(map(_WHOLE.fullmatch, names)):
        return None
    numbers = names.astype(float).astype(np.int64)
    return numbers if len({*numbers}) == count and np.isin(found, numbers).all() else None


def for_targets(preprocessing: Preprocessing, data: Dataset, targets: Targets) -> Preprocessing:
    """Later data keep the first ones' preprocessing, so they must be of the same kind of task.

    A mask's yes may be 1 or 255, whichever it was before.
    """
    check_outputs(preprocessing, targets)
    for name, target in targets.items():
        values = data.train.named_targets.get(name)
        are_labels = target.label_shape(values) is not None
        if are_labels != isinstance(preprocessing.targets[name], Labels):
            given, former = ("labels", "values") if are_labels else ("values", "labels")
            raise JariloValueError(
                f"these targets are {given}, but the model was trained on {former}{_NEW_TASK}"
            )
        if target.kind == "binary" and values is not None and not are_labels:
            shares = {name: Normalizer.dividing(data.full_scale)}
            preprocessing = replace(preprocessing, targets={**preprocessing.targets, **shares})
    return preprocessing


def check_outputs(preprocessing: Preprocessing, targets: Targets) -> None:
    """Layers may have been added since the preprocessing was chosen."""
    if preprocessing.targets.keys() - targets.keys():
        raise JariloValueError(
            f"the model was trained on the outputs {list(preprocessing.targets)}, "
            f"but the net has {list(targets)}"
        )
    for name, transform in preprocessing.targets.items():
        target, label = targets[name], targets[name].layer.label
        if isinstance(transform, Labels):
            counts = [target.class_count(per_position=x) for x in (False, True)]
            if len(transform.classes) not in counts:
                raise JariloValueError(
                    f"the model was trained on {len(transform.classes)} classes, "
                    f"but {label} has {math.prod(target.shape)} outputs{_NEW_TASK}"
                )
        elif transform.mean.size not in (1, target.shape[-1]):
            raise JariloValueError(
                f"the model was trained on {transform.mean.size} targets, "
                f"but {label} has {target.shape[-1]}{_NEW_TASK}"
            )


def _by_names(role: str, columns: Columns, names: Collection[str]) -> Columns:
    """In the order of `names`. A lone column needs no name, and neither does a lone input."""
    if len(columns) == len(names) == 1 and {*columns, *names} & {INPUT, OUTPUT}:
        return dict(zip(names, columns.values(), strict=True))
    if columns.keys() != {*names}:
        given = "one array" if [*columns] in ([INPUT], [OUTPUT]) else list(columns)
        raise JariloValueError(
            f"the net has the {role} {list(names)}, but the data have {given}: "
            "give a dict with an array for each"
        )
    return {name: columns[name] for name in names}


def _restored_inputs(split: str, inputs: Columns, targets: Targets, full_scale: float) -> Columns:
    """An autoencoder needs targets only if its output has another shape than its input."""
    if len(inputs) > 1 or len(targets) > 1:
        raise JariloValueError(f"a net with several inputs or outputs needs targets: {[*targets]}")
    (values,), ((name, target),) = inputs.values(), targets.items()
    demand = f"with no targets, {target.layer.label} must restore the inputs"
    restored = _as_values(split, demand, values, target, full_scale)
    return {} if restored.shape == values.shape else {name: restored}


def _conform_target(split: str, values: Samples, target: Target, full_scale: float) -> Samples:
    if (shape := target.label_shape(values)) is not None:
        return shaped(f"the {split} labels", values, shape)
    label = target.layer.label
    if values.dtype.kind == "U":
        raise JariloTypeError(f"text labels need {label} to have an output for each class")
    return _as_values(split, f"{label} must match the {split} targets", values, target, full_scale)


def _as_values(
    split: str, demand: str, values: Samples, target: Target, full_scale: float
) -> Samples:
    """`values` in the shape of the net's output. If they do not fit, the net may be at fault."""
    fault = f"{demand}, which have shape {values.shape[1:]} each, but it makes {target.shape}"
    if target.kind == "labels":
        raise JariloValueError(
            f"Cross-entropy takes a label for each sample or position, and an output for each "
            f"class, but the {split} targets have shape {values.shape[1:]} each, and "
            f"{target.layer.label} makes {target.shape}. Of one-hot rows, give the argmax. For one "
            "output, or for several yes-or-no targets, use binary_cross_entropy"
        )
    try:
        values = shaped("they", values, target.shape)
    except JariloValueError:
        if len(target.shape) == 3 and target.layer.root.units_of(Deconv):
            fault += ": a Deconv makes the smallest image that fits, unless it has an "
            fault += "output_sample_shape"
        raise JariloValueError(fault) from None
    for _, block in in_blocks(values) if target.kind == "binary" else ():
        _check_shares(split, block, full_scale)
    return values


def _check_shares(split: str, targets: NDArray[Any], full_scale: float) -> None:
    if (outside := targets[(targets < 0) | (targets > full_scale)]).size:
        raise JariloValueError(
            f"binary cross-entropy needs targets from 0 to {full_scale:g}, "
            f"but the {split} targets hold {outside[0]:g}"
        )
