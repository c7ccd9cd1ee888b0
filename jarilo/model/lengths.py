"""Inputs of tokens, whose length follows the data.

Memory goes by the minibatch times that length, and each length has kernels of its own.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jarilo.data import Dataset, Split
from jarilo.data.dataset import Columns
from jarilo.data.lazy import Samples, in_blocks
from jarilo.data.names import counted
from jarilo.data.tokens import PADDING, Tokens, padded
from jarilo.errors import JariloValueError
from jarilo.model.matching import Target, Targets
from jarilo.model.net import Net, Values
from jarilo.units import BatchNorm, Layer, Positions, TokenEmbedding

# Of all the layers' outputs together, were there no padding: 1 GiB in float32.
_MOST_VALUES = 1 << 28
_LEAST_LENGTH, _FEW_ROWS = 16, 16
_MOSTLY_PADDING = 4  # places for each token


@dataclass(frozen=True)
class TokenInput:
    """An input that only TokenEmbeddings read, and the `layers` that work on its tokens."""

    source: Layer
    layers: list[Layer]

    @classmethod
    def of(cls, source: Layer) -> "TokenInput | None":
        layers = source.root.units_of(Layer)
        readers = [layer for layer in layers if source in layer.sources]
        if not readers or not all(isinstance(layer, TokenEmbedding) for layer in readers):
            return None
        own = {layer.sequences for layer in readers}
        return cls(source, [layer for layer in layers if layer.sequences in own])

    @property
    def length(self) -> int:
        return self.source.output.shape[1]

    @property
    def per_token(self) -> set[Layer]:
        """The layers whose outputs have a place for each token."""
        return {self.source, *(layer for layer in self.layers if len(layer.output.shape) > 2)}

    @property
    def is_free(self) -> bool:
        """Whether it may have any length. Not so if a layer reads the padding of an Unpack."""
        unpacked = {x for x in self.per_token - {self.source} if x.output_sequences() is None}
        return not any(unpacked.intersection(x.sources) for x in self.source.root.units_of(Layer))

    @property
    def most(self) -> int | None:
        """The most tokens that the net takes."""
        if not self.is_free:
            return self.length
        tables = (x.n_positions - x.offset for x in self.layers if isinstance(x, Positions))
        return min(tables, default=None)

    def rounded(self, longest: int) -> int:
        """Up to 16, 32, 48, 64, 96, 128, 192 and so on."""
        step = max(2 ** (longest - 1).bit_length() // 4, _LEAST_LENGTH)
        return max(min(-(-longest // step) * step, self.most or 2 * step + longest), longest)


def free_inputs(net: Net) -> dict[str, TokenInput]:
    found = {name: x.integers and TokenInput.of(x) for name, x in net.inputs.items()}
    return {name: x for name, x in found.items() if x and x.is_free}


def column(columns: Columns, name: str, names: Mapping[str, Any]) -> str | None:
    """The key of the column for one of the net's `names`. A lone one may have any."""
    if len(columns) == len(names) == 1:
        return next(iter(columns))
    return name if name in columns else None


def width_of(ids: Samples) -> int:
    if ids.ndim != 2:
        raise JariloValueError(
            f"ids must have the shape (sequences, longest), with -1 for padding, not {ids.shape}"
        )
    return ids.shape[1]


def follow(net: Net, data: Dataset, targets: Targets, *, training: bool) -> Dataset:
    """Give the net the lengths that `data` need, and return those, padded to match."""
    for name, tokens in free_inputs(net).items():
        if (key := column(data.train.named_inputs, name, net.inputs)) is None:
            continue  # `conform` tells of that.
        parts = [split.named_inputs[key] for split in data.splits.values()]
        length = max(map(width_of, parts))
        per_token, given = tokens.per_token, data.train.named_targets
        keys = {column(given, x, targets): y for x, y in targets.items() if y.layer in per_token}
        fills = {x: _fill(given[x], y, parts[0]) for x, y in keys.items() if x is not None}
        if None not in fills.values():
            if not training:
                length = _to_predict(net, tokens, length, len(data.train))
            elif isinstance(parts[0], Tokens) and np.median(_lengths(parts[0])) < length:
                length = tokens.rounded(length)  # Contexts have the length that was asked for.
        net.set_length(length, name)
        change = partial(_padded, length, key, fills)
        splits: dict[str, Any] = {x: split.changed(change) for x, split in data.splits.items()}
        data = replace(data, **splits)
    return data


def _fill(labels: Samples, target: Target, ids: Samples) -> int | None:
    """The label of padding, if these are a label for each token, and one is ignored."""
    if labels.shape != ids.shape or labels.dtype.kind not in "iu":
        return None
    is_packed = target.layer.output_sequences() is not None
    return PADDING if target.ignore is None and is_packed else target.ignore


def _padded(
    length: int, key: str, fills: Mapping[str, int | None], inputs: Columns, targets: Columns
) -> tuple[Columns, Columns]:
    labels = {x: padded(targets[x], length, fill) for x, fill in fills.items() if fill is not None}
    return inputs | {key: padded(inputs[key], length)}, targets | labels


def examples(net: Net, split: Split) -> float:
    """The samples, or about their tokens if the net learns something of each."""
    for name, tokens in free_inputs(net).items():
        key = column(split.named_inputs, name, net.inputs)
        if key is not None and tokens.per_token.intersection(net.outputs.values()):
            width_of(ids := split.named_inputs[key])  # which refuses other shapes
            return len(split) * float(_lengths(ids).mean())  # Of a stream, these are a few.
    return len(split)


# Predicting


def follow_inputs(net: Net, columns: Columns, most: int) -> tuple[Columns, int]:
    """Give the net the lengths that `columns` need. Return those padded, and the rows that fit."""
    for name, tokens in free_inputs(net).items():
        ids = columns[name]
        net.set_length(_to_predict(net, tokens, ids.shape[1], len(ids)), name)
        columns = columns | {name: padded(ids, tokens.length)}
        if net.workflow._running is None:
            most = min(most, max(_rows_that_fit(net), 1))
    return columns, most


def trimmed(
    net: Net, columns: Columns, wanted: Mapping[str, Layer], parts: Iterable[Values]
) -> list[Values]:
    """The `parts` of the outputs, without the padding that `follow_inputs` has added."""
    widths = {
        layer: columns[name].shape[1]
        for name, tokens in free_inputs(net).items()
        for layer in tokens.per_token
    }
    cut = {name: widths[layer] for name, layer in wanted.items() if layer in widths}
    return [part | {x: part[x][:, :width].copy() for x, width in cut.items()} for part in parts]


def _to_predict(net: Net, tokens: TokenInput, longest: int, count: int) -> int:
    """The present length has its kernels, so it stays unless it is too short or crowds rows out."""
    has_room = net.workflow._running is not None or _rows_that_fit(net) >= min(count, _FEW_ROWS)
    if longest == tokens.length or (longest < tokens.length and has_room):
        return tokens.length
    return tokens.rounded(longest)


def _rows_that_fit(net: Net) -> int:
    return _MOST_VALUES // sum(math.prod(layer.output.shape[1:]) for layer in net.layers)


# What a user is told


def accumulation(net: Net, data: Dataset, batch_size: int) -> tuple[int, str]:
    """In how many parts to take a batch, lest a few long sequences cost much memory; and why."""
    for name, tokens in free_inputs(net).items():
        if (key := column(data.train.named_inputs, name, net.inputs)) is None:
            continue
        longest = max(width_of(split.named_inputs[key]) for split in data.splits.values())
        each = sum(layer.stored_values() for layer in tokens.per_token) // tokens.length
        rows = min(batch_size, max(map(len, data.splits.values())))
        parts = -(-rows // max(_MOST_VALUES // (each * tokens.rounded(longest)), 1))
        # The statistics of a BatchNorm would change with the minibatch.
        if parts == 1 or net.workflow.units_of(BatchNorm):
            continue
        lengths = _lengths(data.train.named_inputs[key])
        if longest > _MOSTLY_PADDING * lengths.mean():
            return parts, (
                f"The longest sequence has {longest:,} tokens, and 99% have at most "
                f"{np.ceil(np.quantile(lengths, 0.99)):,.0f}. To bound the memory, each batch is "
                f"taken in {parts} parts, which is slower: cut the texts, or set accumulate."
            )
    return 1, ""


def summary(data: Dataset) -> str:
    """For the end of a model's summary: a line for each input that was made of sequences."""
    lines = ""
    for name in data.train.named_inputs:
        parts = [split.named_inputs[name] for split in data.splits.values()]
        if found := [part for part in parts if isinstance(part, Tokens)]:
            lengths = np.concatenate([_lengths(part) for part in found])
            cut = sum(part.cut_count for part in found)
            lines += f"\nTokens: {lengths.sum():,} in {counted(len(lengths), 'sequence')}"
            lines += f" of up to {lengths.max():,}; {counted(cut, 'text')} cut to fit"
    return lines


def _lengths(ids: Samples) -> Any:
    return np.concatenate([(block != PADDING).sum(1) for _, block in in_blocks(ids)])
