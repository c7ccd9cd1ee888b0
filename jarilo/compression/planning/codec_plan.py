"""CodecPlan: a pipeline around one flat buffer, which it encodes and into which it decodes."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.planning.layout import Layout
from jarilo.compression.planning.pipeline import Pipeline
from jarilo.compression.slots.segments import Replaced, Segments
from jarilo.compression.tree import Tree
from jarilo.compression.wire.message import Words
from jarilo.devices import Array, Launch, open_device


class CodecPlan:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.layout = pipeline, pipeline.layout
        self._flat = Array.zeros(sum(self.layout.root.sizes), self.layout.dtype)
        self._sent = Array.zeros(3, np.int64)
        self._segments = Segments.within(self._flat, self.layout.root.sizes, pipeline.device)

    def encode(self, values: NDArray[Any] | Array, seed: int) -> Words:
        """An Array must lie on the device, and is copied there."""
        launches = self._encoding
        if isinstance(values, Array):
            source = Segments([values], self.pipeline.device)
            launches = self.pipeline.passes.join(source, self._segments) + launches
        else:
            self._flat.assign(values.ravel())
        self._sent.assign(0)
        self.pipeline.set_seed(seed)
        for launch in launches:
            launch()
        return self.pipeline.read()

    def decode(self, words: Words) -> NDArray[Any]:
        """The layout must have checked `words`, or this plan made them."""
        self.pipeline.write(words)
        for launch in self._decoding:
            launch()
        return self._flat.numpy().reshape(self.layout.shape)

    @cached_property
    def _encoding(self) -> list[Launch]:
        return self.pipeline.encode(self._segments, self._sent)

    @cached_property
    def _decoding(self) -> list[Launch]:
        return self.pipeline.decode(Replaced(self._segments))


def round_trips(tree: Tree, trials: NDArray[Any], seed: int, *, contracts: bool = False) -> Any:
    """A row of what each trial decodes to. They are one message's tensors, which draw apart."""
    rows, shapes = trials.reshape(len(trials), -1), [trials.shape[1:]] * len(trials)
    layout = Layout(tree, rows.shape, shapes, rows.dtype, contracts=contracts)
    plan = CodecPlan(Pipeline(layout, open_device("numpy")))
    return plan.decode(plan.encode(rows, seed))
