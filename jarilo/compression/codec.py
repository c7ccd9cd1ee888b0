"""Codec: tensors to messages and back, one at a time."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo import validation
from jarilo.compression import message as wire
from jarilo.compression.layout import Layout
from jarilo.compression.pipeline import Pipeline
from jarilo.compression.segments import Segments
from jarilo.compression.slot import Target
from jarilo.compression.spec import parse
from jarilo.compression.tree import Tree
from jarilo.devices import Array, Device, Launch, Shape, open_device
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.random import MAX_SEED


class Codec:
    """A compressor, given by a spec such as "topk(0.1) | randk(0.5)". It uses numpy by default.

    >>> codec = Codec("topk(1)")
    >>> codec.decode(codec.encode([-9.0, 1.0, 2.0]))
    array([-9.,  0.,  0.])

    Integers are encoded as float64. A tensor with a NaN or an infinity decodes to all NaN.
    """

    def __init__(self, spec: "str | Codec | Tree", device: Device | None = None) -> None:
        self._tree = as_tree(spec)
        if device is not None and not isinstance(device, Device):
            raise JariloTypeError(f"a Codec takes a device from open_device, not {device!r}")
        self._device = open_device("numpy") if device is None else device
        self._last: _Plan | None = None

    @property
    def spec(self) -> str:
        """The spec in its one spelling."""
        return self._tree.spec

    @property
    def is_biased(self) -> bool:
        return self._tree.is_biased

    def omega(self, size: int) -> float | None:
        """E|C(x) - x|^2 <= omega |x|^2 for any x of `size` values. None if the codec is biased."""
        return self._tree.omega(size)

    def alpha(self, size: int) -> float | None:
        """E|C(x) - x|^2 <= (1 - alpha) |x|^2. None if unbiased, or if no alpha above 0 is known."""
        return self._tree.alpha(size)

    def encode(self, x: ArrayLike | Array, seed: int = 0) -> bytes:
        """The message for `x`. Random stages draw from `seed`, so vary it between calls."""
        seed = validation.integer("seed", seed, least=0, most=MAX_SEED)
        values = _as_real(x)
        plan = self._plan(Layout(self._tree, values.shape, [values.shape], values.dtype))
        plan.flat.assign(values.ravel())
        plan.sent.assign(0)
        plan.pipeline.set_seed(seed)
        for launch in plan.encoding:
            launch()
        return plan.pipeline.read().tobytes()

    def decode(self, message: bytes, *, sizes: Sequence[int | Shape] | None = None) -> NDArray[Any]:
        """The tensor that `message` stands for, whichever backend made it.

        A GradientCompressor's message for several tensors decodes to their values end to end.
        Unless its scope was "model", that takes the `sizes` of those tensors, or their shapes.
        """
        header, words = wire.read(message)
        layout = self._layout_of(header, sizes)
        layout.check(words)
        plan = self._plan(layout)
        plan.pipeline.write(words)
        for launch in plan.decoding:
            launch()
        return plan.flat.numpy().reshape(header.shape)

    def _layout_of(self, header: wire.Header, sizes: Sequence[int | Shape] | None) -> Layout:
        if header.codec != self._tree.fingerprint:
            raise JariloValueError(f"the message was made by another codec than {self.spec}")
        shapes = [header.shape] if sizes is None else [_as_shape(size) for size in sizes]
        if sum(map(math.prod, shapes)) == math.prod(header.shape):
            options = {"contracts": header.has_gains}
            layout = Layout(self._tree, header.shape, shapes, header.dtype, **options)
            if layout.header(header.seed, header.sender) == header:
                return layout
        raise JariloValueError(
            "the message holds several tensors: pass their sizes"
            if sizes is None
            else "the message's tensors do not have these sizes, or the codec needs their shapes"
        )

    def _plan(self, layout: Layout) -> "_Plan":
        """The last plan is kept, since planning costs more than running."""
        if self._last is None or self._last.pipeline.layout.header() != layout.header():
            self._last = _Plan(layout, self._device)
        return self._last

    def __repr__(self) -> str:
        return f"Codec({self.spec!r})"


def as_tree(codec: str | Codec | Tree) -> Tree:
    """The tree of anything that stands for a codec."""
    if isinstance(codec, Codec):
        return codec._tree
    return codec if isinstance(codec, Tree) else parse(codec)


class _Plan:
    def __init__(self, layout: Layout, device: Device) -> None:
        self.pipeline = Pipeline(layout, device)
        self.flat = Array.zeros(sum(layout.root.sizes), layout.dtype)
        self.sent = Array.zeros(3, np.int64)
        self._segments = Segments.within(self.flat, layout.root.sizes, device)

    @cached_property
    def encoding(self) -> list[Launch]:
        return self.pipeline.encode(self._segments, self.sent)

    @cached_property
    def decoding(self) -> list[Launch]:
        return self.pipeline.clear(self._segments) + self.pipeline.decode(Target(self._segments))


def _as_shape(size: int | Shape) -> Shape:
    return () if size in ((), []) else validation.integers("sizes", size, least=0)


def _as_real(x: ArrayLike | Array) -> NDArray[Any]:
    try:
        values = np.asarray(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise JariloTypeError(f"a codec encodes an array of numbers: {error}") from None
    dtype = np.float64 if values.dtype.kind in "biu" else values.dtype.newbyteorder("=")
    return values.astype(validation.real_dtype("what a codec encodes", dtype), copy=False)
