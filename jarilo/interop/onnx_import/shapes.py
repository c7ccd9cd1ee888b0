"""The operators that move values about: other views, parts of a tensor, and joins."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jarilo import units
from jarilo.interop.onnx_import.builder import Builder, Constant
from jarilo.interop.onnx_import.dense import embedding
from jarilo.interop.onnx_import.graph import lacking, only
from jarilo.interop.onnx_import.values import Value
from jarilo.units import Layer

Numbers = Constant | Sequence[int]


def reshape(net: Builder, x: Value, *_: Constant | None, **__: Any) -> Value:
    """Whatever the operator and its settings, onnx has worked out the shape from them."""
    return x.reshaped(net.shape)


def expand(net: Builder, x: Value, shape: Constant | None = None) -> Value:
    """To the node's shape. An Upsample repeats an axis in signals of (those before, the rest)."""
    x = x.of_rank(len(net.shape))
    for axis, size in enumerate(net.shape):
        if size != x.shape[axis]:
            before, after = x.shape[1 : x.axis(axis)], x.shape[axis + 1 :]
            signals = x.reshaped((x.batch, math.prod(before), math.prod(after))).laid_out()
            repeated = net.new(units.Upsample, size=[math.prod(before) * size])(signals)
            x = Value.of(repeated, x.batch).reshaped((x.batch, *before, size, *after))
    return x


def cast(net: Builder, x: Value, like: Any = None, **_: Any) -> Value:
    """The model has one type for all reals, and one for ids. `ends` refuses other integers."""
    return x


def transpose(net: Builder, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return x.transposed(perm or range(x.rank)[::-1])


def depth_to_space(net: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, depth, *sizes), block = x.shape, (blocksize, blocksize)
    if mode == "DCR":
        x = x.reshaped((batch, *block, depth // blocksize**2, *sizes))
        return x.transposed((0, 3, 4, 1, 5, 2)).reshaped(net.shape)
    x = x.reshaped((batch, depth // blocksize**2, *block, *sizes))
    return x.transposed((0, 1, 4, 2, 5, 3)).reshaped(net.shape)


def concat(net: Builder, *parts: Value | Constant, axis: int) -> Value:
    branches = [x for x in parts if isinstance(x, Value)]
    if len(branches) < len(parts):
        raise lacking("joining a constant to a tensor")
    if len(branches) == 1:
        return branches[0]
    place = _shared_layout(branches).index(branches[0].axis(axis))
    return joined(net.new(units.Concat, axis=place), branches)


def joined(layer: Layer, branches: Sequence[Value]) -> Value:
    """What a layer makes of several tensors of one rank."""
    if branches[0].rank == 1:
        columns = [x.reshaped((*x.shape, 1)) for x in branches]
        return joined(layer, columns).reshaped(branches[0].shape)
    order = _shared_layout(branches)
    result = layer(*(x.transposed(order).laid_out() for x in branches))
    return Value.of(result, branches[0].batch).transposed(np.argsort(order).tolist())


def _shared_layout(branches: Sequence[Value]) -> list[int]:
    """That of the largest. An input gives way, since the layers have their channels last."""
    return max(branches, key=lambda x: (bool(x.layer.sources), math.prod(x.shape))).layout()


def gather(net: Builder, x: Value | Constant, places: Value | Constant, *, axis: int = 0) -> Value:
    if not isinstance(x, Value) and isinstance(places, Value):
        only("axis", axis, 0, -x.ndim)
        return embedding(net, x, places)
    assert isinstance(x, Value)
    if isinstance(places, Value) or (np.diff(places.ravel() % x.shape[axis]) != 1).any():
        raise lacking("gathering from a tensor, but for a run of fixed places")
    start = int(places.flat[0]) % x.shape[axis]
    return _part(net, x, axis, start, start + places.size).reshaped(net.shape)


def slice_(
    net: Builder,
    x: Value,
    starts: Numbers,
    ends: Numbers,
    axes: Numbers | None = None,
    steps: Numbers | None = None,
) -> Value:
    only("steps", steps, 1)
    for axis, *limits in zip(
        range(len(starts)) if axes is None else axes, starts, ends, strict=True
    ):
        x = _part(net, x, int(axis), *slice(*limits).indices(x.shape[axis])[:2])
    return x


def split(
    net: Builder, x: Value, split: Numbers = (), *, axis: int = 0, num_outputs: int = 0
) -> list[Value | None]:
    """onnx has worked out the sizes. A part that nothing reads gets no layer."""
    parts, start = list[Value | None](), 0
    for name in net.node.outputs:
        end = start + net.graph.shapes[name][axis]
        parts.append(_part(net, x, axis, start, end) if net.readers[name] else None)
        start = end
    return parts


def _part(net: Builder, x: Value, axis: int, start: int, end: int) -> Value:
    """A Cutter takes it from images of (the axes before, this one, the axes after)."""
    if end - start == x.shape[axis]:
        return x
    order = x.layout()
    x, place = x.transposed(order), order.index(x.axis(axis))
    before, size, after = x.shape[1:place], x.shape[place], x.shape[place + 1 :]
    images = x.reshaped((x.batch, math.prod(before), size, math.prod(after)))
    cut = net.new(units.Cutter, padding=(start, 0, size - end, 0))(images.laid_out())
    part = Value.of(cut, x.batch).reshaped((x.batch, *before, end - start, *after))
    return part.transposed(np.argsort(order).tolist())
