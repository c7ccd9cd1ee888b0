"""The weights of a fit: from `class_weight` to the Arrays that losses read, and their check."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from jarilo import validation
from jarilo.data.lazy import in_blocks
from jarilo.data.names import listed
from jarilo.data.transforms import Labels
from jarilo.devices import Array
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.units.loaders.full_batch import FullBatchLoader
from jarilo.units.losses.evaluator import Evaluator, Values

# "balanced", or weights by label; or one of those for each of some outputs.
ClassWeight = str | Mapping[Any, Any]


def checked_class_weight(name: str, value: Any, *, by_output: bool = True) -> ClassWeight:
    if isinstance(value, str):
        return validation.choice(name, value, ["balanced"])
    if not hasattr(value, "items"):  # A pandas Series has them too.
        raise JariloTypeError(f'{name} must be "balanced" or a dict by label, not {value!r}')
    given = {np.asarray(key).item(): x for key, x in value.items()}
    given = {key: given[key] for key in sorted(given, key=str)}
    if by_output and _is_by_output(given):
        return {
            key: checked_class_weight(f"{name} of {key}", x, by_output=False)
            for key, x in given.items()
        }
    return {key: validation.number(f"{name} of {key!r}", x, least=0) for key, x in given.items()}


def give_class_weights(
    class_weight: ClassWeight, evaluators: Mapping[str, Evaluator], loader: FullBatchLoader
) -> None:
    """Unless it is by output, it goes to each loss that has classes."""
    fitting = [name for name, unit in evaluators.items() if unit.takes != "values"]
    if not fitting:
        raise JariloValueError(
            "class_weight needs classes, but these targets are values: for two classes on one "
            'output, give the workflow loss="binary_cross_entropy"'
        )
    by_output = (
        class_weight if _is_by_output(class_weight) else dict.fromkeys(fitting, class_weight)
    )
    assert isinstance(by_output, Mapping)
    for output, weight in by_output.items():
        if output not in fitting:
            raise JariloValueError(
                f"class_weight names {output!r}, but only {fitting} have classes"
            )
        unit = evaluators[output]
        if (column := unit.column_in(loader)) is None:
            raise JariloValueError(f"class_weight needs {unit.label} to read the loader's targets")
        unit.class_weights = Array(_weights(weight, loader, column).astype(loader.dtype))


def _is_by_output(value: Any) -> bool:
    return isinstance(value, Mapping) and any(
        isinstance(x, str) or hasattr(x, "items") for x in value.values()
    )


def _weights(given: ClassWeight, loader: FullBatchLoader, column: str) -> Values:
    """One for each class. Yes-or-no targets have the classes 0 and 1, in each channel."""
    transform = loader.encoding.targets[column]
    if isinstance(given, str):
        counts = _counts(loader, column)
        # As in scikit-learn. A class that training lacks counts as the rarest that it has.
        rarest = np.min(counts, 0, where=counts > 0, initial=np.inf)
        each = counts.sum(0) / np.maximum((counts > 0).sum(0), 1)
        return np.asarray(each / np.maximum(counts, rarest))
    classes = transform.classes.tolist() if isinstance(transform, Labels) else [0, 1]
    if unknown := [label for label in given if label not in classes]:
        raise JariloValueError(
            f"class_weight names {unknown[0]!r}, which is none of the classes "
            f"{listed(map(repr, classes))}"
        )
    return np.array([given.get(label, 1.0) for label in classes])


def _counts(loader: FullBatchLoader, column: str) -> Values:
    train, transform = loader.data.train, loader.encoding.targets[column]
    counts, columns = [], (x.named_targets.get(column, x.inputs) for x in train.parts())
    for _, block in chain.from_iterable(map(in_blocks, columns)):
        served = transform.apply(block, np.float64)
        if isinstance(transform, Labels):
            counts.append(np.bincount(served[served >= 0], minlength=len(transform.classes)))
        else:
            yes = served.reshape(-1, served.shape[-1] if served.ndim > 1 else 1)
            counts.append(np.array([(1 - yes).sum(0), yes.sum(0)]))
    return np.asarray(np.sum(counts, 0), np.float64)


def check_counts(evaluator: Evaluator, loader: FullBatchLoader) -> None:
    """Weights and ignored labels must leave something to divide by, well within float32's range."""
    if evaluator.counts == "samples" or (column := evaluator.column_in(loader)) is None:
        return
    for name, split in loader.data.splits.items():
        for rows, block in in_blocks(split.named_targets.get(column, split.inputs)):
            served = loader.encoding.targets[column].apply(block, np.float64)
            weights = None if split.weights is None else split.weights[rows]
            if largest := evaluator.count_of(served, weights).max():
                break
        else:
            raise JariloValueError(
                f"the {name} set counts for nothing: each target is ignored, or has a weight of 0"
            )
        if not 1e-20 < largest < 1e20:
            raise JariloValueError(
                f"the {name} set has a weight of {largest:g}: scale them to about 1"
            )
