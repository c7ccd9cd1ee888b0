"""What the net makes of the held-out samples, taken from the run's own evaluation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.schema import Schema
from jarilo.data.streams import StreamedSplit
from jarilo.data.tokens import Tokens
from jarilo.devices import Array
from jarilo.ops.activations import ACTIVATIONS
from jarilo.report.markup import shortened
from jarilo.report.observing.pictures import picture_shape, png
from jarilo.report.overview import Json
from jarilo.units import Decision
from jarilo.units.losses.evaluator import log_softmax

_WORST, _RECONSTRUCTIONS, _POINTS, _COLUMNS = 16, 12, 400, 12
_LONGEST_TEXT = 300  # characters


class Examiner:
    """Shown each minibatch of the last split, it keeps a few numbers for each sample."""

    def __init__(self, decision: Decision) -> None:
        self._loader, self._evaluator = loader, evaluator = decision.loader, decision.evaluator
        self._group, self._data = decision.group, loader.data
        *others, (self.split, _) = loader.class_lengths.items()
        self._is_streamed = isinstance(loader.data.splits[self.split], StreamedSplit)
        self._first_index = sum(length for _, length in others)
        has_rows = evaluator.output.shape[0] == loader.max_minibatch_size
        has_rows &= evaluator.shows_outputs
        self._are_masks = evaluator.labels_each > 1
        self._labels: Array | None = None if self._are_masks else getattr(evaluator, "labels", None)
        self._target_shape = None
        if self._labels is None:
            self._target_shape = picture_shape(self._target().shape[1:], self._data)
        self.can_examine = (
            bool(others) and has_rows and (self._target_shape is not None or not self._are_masks)
        )
        self._rows: list[NDArray[Any]] = []  # of the index, the truth, the guess and the badness
        self._pictures: list[Json] = []

    def look(self) -> None:
        size = self._loader.minibatch_size
        if not size or self._pictures:
            return
        indices = self._loader.minibatch_indices.numpy()[:size] - self._first_index
        outputs = self._evaluator.output.numpy()[:size]
        if self._are_masks:  # Each class is a grey, and what is ignored is black.
            masks = self._target().numpy()[:size], outputs.argmax(self._evaluator.class_axis)
            greys = ((mask + 1) / outputs.shape[self._evaluator.class_axis] for mask in masks)
            self._pictures = list(self._reconstructions(indices, *greys))
            return
        outputs = outputs.reshape(size, -1)
        if self._labels is not None:
            logits = np.pad(outputs, ((0, 0), (1, 0))) if outputs.shape[1] == 1 else outputs
            columns = self._labels.numpy()[:size], logits.argmax(1), log_softmax(logits).max(1)
            self._rows.append(np.column_stack([indices, *columns]))
            return
        targets, outputs = self._in_units(self._target().numpy()[:size], outputs)
        if self._target_shape is not None:
            self._pictures = list(self._reconstructions(indices, targets, outputs))
            return
        # A sample with several targets is shown by each of them in turn.
        targets, outputs = targets.reshape(size, -1), outputs.reshape(size, -1)
        shown = np.arange(size), indices % targets.shape[1]
        errors = np.sqrt(np.square(outputs - targets, dtype=np.float64).mean(1))
        self._rows.append(np.column_stack([indices, targets[shown], outputs[shown], errors]))

    def conclude(self) -> Json | None:
        """At the end of the pass. All ranks call it, and the first one gets the findings."""
        rows, pictures = np.concatenate([np.empty((0, 4)), *self._rows]), self._pictures
        self._rows, self._pictures = [], []
        if self._group is not None and self._target_shape is None:
            rows = np.concatenate([np.empty((0, 4)), *self._group.gather(rows)])
        if self._loader.rank:
            return None
        rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
        where = {"split": self.split, "step": self._loader.step}
        if self._target_shape is not None:
            return where | {"reconstructions": pictures}
        return where | (self._of_values(rows) if self._labels is None else self._of_labels(rows))

    def _of_labels(self, rows: NDArray[Any]) -> Json:
        count = max(self._evaluator.output.size // self._evaluator.output.shape[0], 2)
        known = self._loader.encoding.classes
        labels = [] if known is None else known.tolist()[:count]
        given = dict(enumerate(self._data.class_names or ()))
        names = [given.get(label, str(label)) for label in (*labels, *range(len(labels), count))]
        rows = rows[(rows[:, 1] >= 0) & (rows[:, 1] < count)]
        cells, counts = np.unique(rows[:, 1] * count + rows[:, 2], return_counts=True)
        confusion = np.column_stack([*divmod(cells, count), counts]).astype(int).tolist()
        worst = _worst(rows[rows[:, 1] != rows[:, 2]])
        worst[:, 3] = np.exp(worst[:, 3])
        return {"classes": names, "confusion": confusion, **self._shown(worst)}

    def _of_values(self, rows: NDArray[Any]) -> Json:
        schema, target = self._data.schema, self._target()
        width = target.size // target.shape[0]
        return {
            "target": schema.label if schema is not None and width == 1 else "target",
            "width": width,
            "points": rows[:: -(-len(rows) // _POINTS) or 1, 1:3].tolist(),
            **self._shown(_worst(rows)),
        }

    def _shown(self, worst: NDArray[Any]) -> Json:
        keys, schema = ("index", "truth", "guess", "badness"), self._data.schema
        found = [dict(zip(keys, row, strict=True)) for row in worst.tolist()]
        if not found or self._is_streamed:
            return {"mistakes": []}
        inputs = self._data.splits[self.split].inputs
        if isinstance(inputs, Tokens) and (texts := inputs.texts(worst[:, 0].astype(np.int64))):
            for wrong, text in zip(found, texts, strict=True):
                wrong["cells"] = [shortened(" ".join(text.split()), _LONGEST_TEXT)]
            name = "text" if schema is None else schema.input_names[0]
            return {"mistakes": found, "columns": [name], "all_columns": 1}
        samples = self._inputs(worst[:, 0])
        if shape := picture_shape(samples.shape[1:], self._data):
            for wrong, sample in zip(found, samples, strict=True):
                wrong["picture"] = png(sample.reshape(shape), *self._range(samples))
            return {"mistakes": found}
        for wrong, sample in zip(found, samples, strict=True):
            cells = _cells(sample.ravel(), schema)
            wrong["cells"] = list(cells.values())[:_COLUMNS]
        return {"mistakes": found, "columns": list(cells)[:_COLUMNS], "all_columns": len(cells)}

    def _reconstructions(self, *columns: NDArray[Any]) -> Iterator[Json]:
        indices, targets, outputs = (column[:_RECONSTRUCTIONS] for column in columns)
        images, inputs = {"target": targets, "output": outputs}, np.empty(0)
        if not self._is_streamed:
            inputs = self._inputs(indices)
        input_shape = inputs.size and picture_shape(inputs.shape[1:], self._data)
        ends = (0.0, 1.0) if self._are_masks else self._range(targets)
        for place in range(len(indices)):
            shown = {}
            if input_shape and self._data.train.targets is not None:
                shown["input"] = png(inputs[place].reshape(input_shape), *self._range(inputs))
            for name, values in images.items():
                shown[name] = png(values[place].reshape(self._target_shape), *ends)
            yield shown

    def _inputs(self, indices: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._data.splits[self.split].inputs[indices.astype(np.int64)])

    def _target(self) -> Array:
        return self._evaluator.require_array("targets")

    def _in_units(self, targets: NDArray[Any], outputs: NDArray[Any]) -> list[NDArray[Any]]:
        """Those of the data, if the targets are the loader's own."""
        loader, target = self._loader, self._target()
        if self._evaluator.link == "sigmoid":
            outputs = ACTIVATIONS["sigmoid"].apply(outputs)
        pair = [targets, outputs.reshape(targets.shape)]
        if target is loader.minibatch_data:
            return [loader.encoding.input_normalizer.invert(values) for values in pair]
        if target is loader.minibatch_targets and loader.encoding.target_normalizer is not None:
            return [loader.encoding.target_normalizer.invert(values) for values in pair]
        return pair

    def _range(self, samples: NDArray[Any]) -> tuple[float, float]:
        if self._data.full_scale > 1 and samples.max() > 1:
            return 0.0, self._data.full_scale
        return float(samples.min()), float(samples.max())


def _worst(rows: NDArray[Any]) -> NDArray[Any]:
    return rows[np.argsort(-rows[:, 3], kind="stable")[:_WORST]]


def _cells(inputs: NDArray[Any], schema: Schema | None) -> dict[str, str]:
    """A sample as its table has it: the inputs that stand for a text are that text again."""
    if schema is None:
        return {f"input {place}": f"{x:.6g}" for place, x in enumerate(inputs.tolist())}
    cells, start = {}, 0
    for column in schema.columns:
        values = inputs[start : (start := start + len(column.input_names))]
        if column.is_time:
            cells[column.name] = str(np.datetime64(round(values[0]), "s")).removesuffix("T00:00:00")
        elif column.categories is None:
            cells[column.name] = f"{values[0]:.6g}"
        else:
            cells[column.name] = column.categories[values.argmax()] if values.any() else ""
    return cells
