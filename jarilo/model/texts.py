"""What users give to an input of tokens: texts, a table with texts, or ids of unlike lengths."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jarilo.data import Split
from jarilo.data.dataset import Columns, as_array
from jarilo.data.files import is_frame
from jarilo.data.lazy import LazySamples
from jarilo.data.names import counted, listed
from jarilo.data.schema import Schema
from jarilo.data.tokenizer import Tokenizer
from jarilo.data.tokens import Tokens
from jarilo.data.transforms import Ids
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.model.lengths import TokenInput
from jarilo.model.matching import Sources

_GAPS = ("None", "nan", "<NA>")  # as Python, numpy and pandas spell them

logger = logging.getLogger("jarilo")


@dataclass
class TextReader:
    """Texts are cut to the `most` tokens. Unless the input `is_free`, they are padded to that."""

    tokenizer: Tokenizer | None
    most: int | None
    is_free: bool
    warns: bool = True

    @classmethod
    def for_each(cls, sources: Sources) -> dict[str, "TextReader"]:
        """Of the `sources` that take tokens."""
        readers = {}
        for name, source in sources.items():
            if source.ids and (tokens := TokenInput.of(source.layer)):
                limits = tokens.most, source.tokenizer.max_length if source.tokenizer else None
                most = min(filter(None, limits), default=None) if tokens.is_free else tokens.most
                readers[name] = cls(source.tokenizer, most, tokens.is_free)
        return readers

    def read(self, values: Any, schema: Schema | None = None) -> Any:
        """Texts and lists of unlike lengths become Tokens. An array of ids stays as it is."""
        if isinstance(values, str):
            raise JariloTypeError("give a list of texts, even if there is only one")
        if (texts := _texts_in(values, schema)) is None:
            return ragged("the inputs", values)
        if self.tokenizer is None:
            raise JariloValueError("the model has no tokenizer, so it takes ids, and no texts")
        tokens = self.tokenizer.encode(texts, self.most)
        if self.warns:
            tokens.warn_of_cuts()
        return tokens if self.is_free or self.most is None else tokens.padded_to(self.most)

    def read_item(self, values: Any, schema: Schema | None = None) -> Any:
        """One sample or one batch of a stream. No one knows its longest text beforehand."""
        is_one = isinstance(values, str)
        if not isinstance(tokens := self.read([values] if is_one else values, schema), Tokens):
            return tokens
        if self.most is None:
            raise JariloValueError("a stream of texts needs a tokenizer with a max_length")
        self.warns &= not tokens.cut_count  # Once is enough.
        return tokens.padded_to(max(self.most, tokens.shape[1]))[0 if is_one else slice(None)]


def schema_of(frame: Any, targets: Any) -> Schema | None:
    """Which of a frame's columns holds the texts. A frame of ids is an array."""
    from jarilo.data import prose

    label = getattr(targets, "name", None)
    return prose.schema_of(frame, label) if prose.has_texts(frame) else None


def _texts_in(values: Any, schema: Schema | None) -> list[str] | None:
    if is_frame(values):
        from jarilo.data import prose

        return prose.texts_in(values, schema) if prose.has_texts(values) else None
    items = _as_list(values)
    items = [x[0] if isinstance(x, list | tuple) and len(x) == 1 else x for x in items]
    firsts = [x[0] if isinstance(x, list | tuple) and x else x for x in items]
    if any(isinstance(item, Mapping) and "role" in item for item in firsts):
        raise JariloTypeError("to train on chats, read them from JSON Lines with read_corpus")
    if not any(isinstance(item, str | bytes) for item in firsts):
        return None
    gaps = {n for n, x in enumerate(items) if not isinstance(x, str) and str(x) in _GAPS}
    if gaps:
        count = counted(len(gaps), "missing text")
        logger.warning("Taking %s as empty (sample %s)", count, listed(sorted(gaps)))
    return ["" if place in gaps else item for place, item in enumerate(items)]


def _as_list(values: Any) -> list[Any]:
    """The samples, unless they are an array of numbers."""
    if isinstance(values, list | tuple):
        return list(values)
    if isinstance(values, LazySamples) or not hasattr(values, "__array__"):
        return []
    array = np.asarray(values)
    return array.tolist() if array.ndim and array.dtype.kind in "OSTU" else []


def ragged(name: str, values: Any) -> Any:
    """Lists of whole numbers become Tokens if their lengths differ."""
    rows = _as_list(values)
    if not all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1 for row in rows):
        return values
    if len(set(map(len, rows))) < 2:
        return values
    return Tokens([Ids().apply(as_array(name, row)) for row in rows])


def loosened(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Ids and labels whose width differs between the splits become Tokens, which may."""

    def differing(parts: list[Columns]) -> set[str]:
        shapes = {(name, x.shape[1]) for part in parts for name, x in part.items() if x.ndim == 2}
        return {name for name, _ in shapes if sum(name == other for other, _ in shapes) > 1}

    def loosen(columns: Columns, names: set[str]) -> Columns:
        arrays = {x: y for x, y in columns.items() if x in names and isinstance(y, np.ndarray)}
        ids = {x: y for x, y in arrays.items() if y.ndim == 2 and y.dtype.kind in "iu"}
        return columns | {name: Tokens(list(Ids().apply(x))) for name, x in ids.items()}

    inputs = differing([split.named_inputs for split in splits.values()])
    targets = differing([split.named_targets for split in splits.values()])
    if not inputs:
        return dict(splits)
    return {
        name: split.changed(lambda x, y: (loosen(x, inputs), loosen(y, targets)))
        for name, split in splits.items()
    }
