"""A model's loss and metrics on samples with targets."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data import Dataset, Split
from jarilo.data.dataset import Columns
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.transforms import AS_THEY_ARE, Labels, Normalizer
from jarilo.devices import Array, open_device
from jarilo.errors import JariloValueError
from jarilo.model import language, matching
from jarilo.model.model import Model
from jarilo.units import Layer, Vocabulary
from jarilo.units.layers.sequences import Sequences
from jarilo.units.losses import Evaluator, scoreboard
from jarilo.units.losses.vocabulary import EvaluatorTokens
from jarilo.units.metrics import Metrics, checked_metrics

# Of the inputs or the outputs that the host holds at a time.
_MOST_VALUES = 1 << 22

# From the net's inputs, as users give them, to these layers' plain outputs.
Forward = Callable[[Columns, Mapping[str, Layer]], Mapping[str, NDArray[Any]]]


def evaluate(
    model: Model, data: Dataset, metrics: Metrics, forward: Forward, batch_size: int
) -> dict[str, float]:
    """On the only split of `data`. The losses run on numpy, but for that of a Vocabulary."""
    model.loss.check_known()
    if model.encoding is not None:
        model.encoding.check_schema(data.schema)
    data = matching.conform(data, model.sources, model.targets)
    encoding, split = matching.for_targets(_completed(model, data), data, model.targets), data.train
    encoding.check_scale("the inputs", split.inputs, split.inputs.shape[1:])

    read = {name: x if x.stores_output else x.sources[0] for name, x in model.outputs.items()}
    width = max(x.stored_values() for x in (*model.inputs.values(), *read.values()))
    rows = min(max(_MOST_VALUES // width // batch_size, 1) * batch_size, len(split))
    valid_rows = Array.zeros(1, np.int32)
    units = {
        name: _evaluator(model, name, encoding, data, rows, valid_rows) for name in model.outputs
    }
    board = scoreboard.Scoreboard(
        units, encoding.targets, checked_metrics("metrics", metrics), "cheap"
    )
    count = 0
    for part in _in_parts(split, rows):
        count += len(part)
        inputs, targets = dict(part.named_inputs), {}
        for name, unit in units.items():
            given = part.named_targets.get(name, part.inputs)
            targets[name] = encoding.targets[name].apply(given, model.dtype)
            if isinstance(unit, EvaluatorTokens) and unit.masking is not None:
                inputs[next(iter(inputs))], targets[name] = unit.masking.apply(targets[name])
        outputs = forward(inputs, read)
        valid_rows.assign(len(part))
        for name, unit in units.items():
            if isinstance(unit, EvaluatorTokens):
                ids = inputs[language.input_name(unit.head, model.inputs)]
                _run_tokens(unit, np.asarray(ids) >= 0, outputs[name], targets[name], part.weights)
            else:
                _run(unit, outputs[name], targets[name], part.weights)
        board.add(len(part))
    if not all(unit.totals.numpy()[:, 1].any() for unit in units.values()):
        raise JariloValueError("these data count for nothing: each target is ignored")
    return scoreboard.losses(units, count) | board.metrics()


def _in_parts(split: Split, rows: int) -> Iterator[Split]:
    for part in split.parts():
        for start in range(0, len(part), rows):
            yield part.subset(np.arange(start, min(start + rows, len(part))))


def _completed(model: Model, data: Dataset) -> Preprocessing:
    """The model's encoding. A new head has none, and nor have weights that came from elsewhere."""
    encoding = model.encoding or Preprocessing(dict.fromkeys(model.inputs, AS_THEY_ARE), {})
    targets = dict(encoding.targets)
    for name in model.outputs.keys() - targets.keys():
        given, target = data.train.named_targets.get(name), model.targets[name]
        if target.label_shape(given) is not None:
            targets[name] = matching.labels_for(
                data.train.inputs if given is None else given, target
            )
        else:
            targets[name] = Normalizer.dividing(data.full_scale if target.kind == "binary" else 1)
    return replace(encoding, targets=targets)


def _evaluator(
    model: Model, name: str, encoding: Preprocessing, data: Dataset, rows: int, valid_rows: Array
) -> Evaluator:
    unit, transform = model.loss.of(name, encoding), encoding.targets[name]
    shape, split = model.targets[name].shape, data.train
    if isinstance(head := model.outputs[name], Vocabulary):
        unit = language.evaluator_for(head, unit, has_labels=name in split.named_targets)
        unit.sequences, shape = Sequences(), head.input.shape[1:]
    unit.mean, unit.output = False, Array.zeros((rows, *shape), model.dtype)
    unit.valid_rows = valid_rows
    if isinstance(transform, Labels):
        labels = split.named_targets.get(name, split.inputs)
        unit.set_targets(Array.zeros((rows, *labels.shape[1:]), np.int32))
    else:
        units = Array(np.full(shape, transform.deviation / data.full_scale, model.dtype))
        unit.set_targets(Array.zeros((rows, *shape), model.dtype), units)
    if split.weights is not None:
        unit.sample_weights = Array.zeros(rows, model.dtype)
    if unit.shows_outputs:  # Else it waits for the net to have its weights and its device.
        unit.initialize(open_device("numpy"))
    return unit


def _run_tokens(
    unit: EvaluatorTokens, is_token: NDArray[Any], vectors: NDArray[Any], *rest: NDArray[Any] | None
) -> None:
    spare = unit.output.shape[0] - len(is_token)
    unit.sequences.assign(np.pad(is_token, ((0, spare), (0, 0))))
    unit.sequences.tokens(unit.output)[:] = vectors[is_token]
    if unit.device is None:
        assert unit.head.device is not None
        unit.initialize(unit.head.device)
    _run(unit, None, *rest)


def _run(unit: Evaluator, *columns: NDArray[Any] | None) -> None:
    """`columns` are the outputs, the targets and the weights."""
    for array, values in zip(
        (unit.output, unit.targets, unit.sample_weights), columns, strict=True
    ):
        if array is not None and values is not None:
            array.mem[: len(values)] = values.reshape(-1, *array.shape[1:])
    unit.run()
