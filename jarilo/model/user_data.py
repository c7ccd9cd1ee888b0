"""What users give to `fit`, `evaluate` and `predict`, as data sets and named columns."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jarilo import validation as checked
from jarilo.data import Dataset, Split, streams
from jarilo.data.dataset import Columns, as_columns, check_lengths, full_scale_of
from jarilo.data.files import is_frame
from jarilo.data.holdout import hold_out
from jarilo.data.items import ANY_LENGTH, Items, is_indexed, is_source
from jarilo.data.names import counted, listed
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.schema import Schema
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.model import lengths, texts
from jarilo.model.matching import Sources, conform_inputs

# Samples that judge a model: (inputs, targets), maybe with weights; an iterable or a data set of
# those; or the share of the training samples that is held out.
Held = Any


def as_dataset(
    inputs: Any,
    targets: Any,
    validation: Held,
    test: Held,
    own: Dataset | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    seed: int = 0,
    encoding: Preprocessing | None = None,
    sources: Sources | None = None,
    needed: int | None = None,
    once: bool = False,
) -> Dataset | None:
    """The data that were given to `fit`, or else the workflow's `own`.

    They are read for the model with this `encoding` and these `sources`, if it has any yet.
    A run of a set number of steps says how many samples are `needed`, so that they may be endless.
    An iterable that is to be read only `once` is not counted.
    """
    held = {"validation": validation, "test": test}
    shares: dict[str, Any] = {name: x for name, x in held.items() if isinstance(x, Real)}
    given = {name: x for name, x in held.items() if x is not None and name not in shares}
    if inputs is None or isinstance(inputs, Dataset):
        data = inputs or own
        if targets is not None or given or (shares and data is None):
            raise JariloTypeError("targets, validation and test go with arrays of inputs")
        if data is not None and sample_weight is not None:
            train = Split(data.train.named_inputs, data.train.named_targets or None, sample_weight)
            data = replace(data, train=train, former=None)
        return data.split(**shares, seed=seed) if data and shares else data
    reader = _Reader.of(encoding, sources or {}, inputs, targets)
    if not is_source(inputs) or (targets is not None and is_indexed(inputs)):
        splits = {"train": reader.split(inputs, targets, sample_weight)}
    elif targets is not None or sample_weight is not None:
        raise JariloTypeError(
            "an iterable or a data set must yield its own targets and weights: "
            "(inputs, targets) or (inputs, targets, weights)"
        )
    elif once:
        splits = {"train": streams.OnePass(streams.read_ahead(reader.items("the data", inputs)))}
    else:
        splits = reader.streamed("train", inputs, needed, seed=seed, **shares)
        shares = {}
    parts: Any = splits | {name: reader.held(name, x) for name, x in given.items()}
    parts = texts.loosened(parts) if reader.free else parts
    scale = full_scale_of(splits["train"])
    data = Dataset(**parts, full_scale=scale, schema=reader.schema, frames=reader.frames)
    return data.split(**shares, seed=seed) if shares else data


def batches(
    inputs: Any, sources: Sources, encoding: Preprocessing | None, check_scale: bool = True
) -> Iterator[Columns]:
    """The samples that were given to `predict`, with the net's names and shapes."""
    reader = _Reader(sources, encoding.schema, encoding.frames) if encoding else _Reader(sources)
    checked.switch("check_scale", check_scale)
    if is_source(inputs):
        splits = streams.read_ahead(reader.items("the inputs", inputs, inputs_only=True))
        parts: Iterable[Columns] = (split.named_inputs for split in splits)
    else:
        parts = [as_columns("inputs", reader.read(inputs))]
    for number, columns in enumerate(parts):
        columns = conform_inputs("the inputs", columns, reader.sources_for(columns))
        check_lengths(inputs=columns)
        if check_scale and encoding is not None and not number:
            first = next(iter(columns.values()))
            encoding.check_scale("the inputs", first, first.shape[1:])
        yield columns


@dataclass
class _Reader:
    """`schema` is for inputs that are one table, and `frames` for the tables in a dict.

    One that `learns` them takes them from a stream's first item.
    """

    sources: Sources
    schema: Schema | None = None
    frames: Mapping[str, Schema] = field(default_factory=dict)
    learns: bool = False

    @classmethod
    def of(
        cls, encoding: Preprocessing | None, sources: Sources, inputs: Any, targets: Any
    ) -> "_Reader":
        """With the model's schemas, or for its first fit those that the tables show."""
        if encoding is not None:
            return cls(sources, encoding.schema, encoding.frames)
        if targets is None and is_source(inputs):
            return cls(sources, learns=True)
        return cls._surveying(sources, inputs, partial(_schema_of, targets=targets), targets)

    @classmethod
    def _surveying(
        cls, sources: Sources, inputs: Any, survey: Callable[..., Schema], targets: Any = None
    ) -> "_Reader":
        widths = {name: math.prod(source.shape) for name, source in sources.items()}
        takers = texts.TextReader.for_each(sources)
        if is_frame(inputs) and len(sources) < 2:
            if takers:
                return cls(sources, texts.schema_of(inputs, targets))
            return cls(sources, survey(inputs, width=sum(widths.values())))
        named = inputs.items() if isinstance(inputs, Mapping) else ()
        tables = {x: y for x, y in named if is_frame(y) and x not in takers}
        frames = {x: survey(y, width=widths.get(x, 0)) for x, y in tables.items()}
        return cls(sources, None, frames)

    @cached_property
    def text_readers(self) -> dict[str, texts.TextReader]:
        return texts.TextReader.for_each(self.sources)

    @property
    def free(self) -> list[str]:
        """The inputs that take any length."""
        return [name for name, reader in self.text_readers.items() if reader.is_free]

    def sources_for(self, columns: Columns) -> Sources:
        """With the lengths that `columns` have, where the net takes any."""
        sources = dict(self.sources)
        for name in self.free:
            if (key := lengths.column(columns, name, sources)) and len(columns[key]):
                sources[name] = sources[name]._replace(shape=(lengths.width_of(columns[key]),))
        return sources

    def read(self, inputs: Any, *, is_item: bool = False) -> Any:
        """A model that was trained on arrays knows no names, and takes a table as an array."""
        if len(self.sources) > 1 and isinstance(inputs, list | tuple):
            raise JariloTypeError(f"the net has the inputs {[*self.sources]}: give a dict of them")
        if self.learns and is_item and not self.text_readers:
            first = self._surveying(self.sources, inputs, _schema_of_part)
            self.schema, self.frames, self.learns = first.schema, first.frames, False

        def read(name: str, values: Any, schema: Schema | None) -> Any:
            name = next(iter(self.sources)) if len(self.sources) == 1 else name
            if (reader := self.text_readers.get(name)) is None:
                return _read_frame(values, schema)
            return (reader.read_item if is_item else reader.read)(values, schema)

        if isinstance(inputs, Mapping):
            return {x: read(x, y, self.frames.get(x, self.schema)) for x, y in inputs.items()}
        return read("", inputs, self.schema or next(iter(self.frames.values()), None))

    def split(self, inputs: Any, targets: Any, weights: Any = None) -> Split:
        targets = texts.ragged("the targets", targets) if self.free else targets
        return Split(self.read(inputs), targets, weights)

    def items(self, name: str, source: Any, *, inputs_only: bool = False) -> Items:
        shapes = {x: ANY_LENGTH if x in self.free else y.shape for x, y in self.sources.items()}
        read = partial(self.read, is_item=True)
        return Items(name, source, shapes, read, inputs_only=inputs_only)

    def streamed(
        self, name: str, source: Any, needed: int | None = None, **shares: Any
    ) -> dict[str, Split]:
        """The split of this `name`, and those that `shares` hold out of it."""
        items = self.items(f"the {name} data", source)
        shares = {"validation": 0, "test": 0, "seed": 0} | shares
        if streams.has_samples_by_index(items):
            rows = hold_out(len(source), None, **shares)
            rows[name] = rows.pop("train")
            return {x: streams.indexed_split(items, places) for x, places in rows.items()}
        if shares["validation"] or shares["test"]:
            raise JariloValueError(
                "no share can be held out of an iterable, whose order may change from one epoch "
                "to the next: give validation and test their own iterables, or arrays"
            )
        return {name: streams.iterable_split(items, needed)}

    def held(self, name: str, held: Held) -> Split:
        if is_source(held):
            return self.streamed(name, held)[name]
        if not isinstance(held, tuple | list) or len(held) not in (2, 3):
            raise JariloTypeError(
                f"{name} must be a pair: (inputs, targets), or (inputs, None); an iterable or a "
                "data set of such pairs; or a share, such as 0.1"
            )
        try:
            return self.split(*held)
        except (JariloTypeError, JariloValueError) as error:
            raise type(error)(f"{name}: {error}") from None


def _schema_of(inputs: Any, targets: Any, width: int, *, keep_numbers: bool = False) -> Schema:
    from jarilo.data.tables.reading import infer_schema

    if isinstance(targets, Mapping):
        targets = next(iter(targets.values()), None)
    values, name = np.ravel(targets), getattr(targets, "name", None)
    are_amounts = values.dtype.kind in "iuf" and len(inputs) == len(values) < 2 * len(set(values))
    label = "output" if name is None or name in inputs.columns else str(name)
    trend = values.astype(float) if are_amounts else None
    schema = infer_schema(inputs, label, trend, width, keep_numbers=keep_numbers)
    if width and len(names := schema.input_names) != width:
        raise JariloValueError(
            f"the net takes {counted(width, 'input')}, but the table gives {listed(names)}: "
            f"set input_shape to {len(names)}"
        )
    return schema


def _schema_of_part(inputs: Any, width: int) -> Schema:
    """A column may be constant, or count up, in these rows alone."""
    schema = _schema_of(inputs, None, width, keep_numbers=True)
    return replace(schema, columns=tuple(replace(x, is_constant=False) for x in schema.columns))


def _read_frame(inputs: Any, schema: Schema | None) -> Any:
    if schema is None or not is_frame(inputs):
        return inputs
    from jarilo.data.tables.inputs import read_inputs

    return read_inputs(inputs, schema, len(schema.input_names))


def left_out(encoding: Preprocessing | None) -> str:
    """For the end of a model's summary."""
    if encoding is None or (schema := encoding.schema) is None:
        return ""
    used = {schema.label, *(column.name for column in schema.columns if not column.is_constant)}
    unused = [name for name in schema.names if name not in used]
    return f"\nColumns left out: {listed(unused)}" if unused else ""
