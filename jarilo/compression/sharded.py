"""Sharded: two-way compression, in which each rank is the server of one part of the values.

With a residual at the server, and LANS, this is CLAN (Zhong et al., 2021).
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from jarilo.compression.adaptation import Adaptation
from jarilo.compression.coder import FOR_SERVER, FOR_SHARD, Coder, Site, derived, run
from jarilo.compression.collectives import Adder, Collective
from jarilo.compression.feedback import ErrorFeedback, Rule
from jarilo.compression.routes import Load, pause
from jarilo.compression.segments import Segments, spans
from jarilo.compression.slot import Replaced
from jarilo.compression.tree import Tree
from jarilo.devices import Array

SERVER_RESIDUAL = "server_residual"


def edges(values: Segments, tree: Tree, count: int) -> list[int]:
    """The positions that cut `count` even shards. A codec that uses shapes gets whole rows."""
    cuts = [values.size * shard // count for shard in range(count + 1)]
    if not values.joined and any(stage.uses_shape for stage in tree.stages()):
        for span, tensor in zip(spans(values.sizes), values.tensors, strict=True):
            for shard, cut in enumerate(cuts):
                if span.start < cut < span.stop:
                    cuts[shard] -= (cut - span.start) % (tensor.size // tensor.shape[0])
    return cuts


def shards(values: Segments, cuts: Sequence[int]) -> list[Segments]:
    """A tensor that a cut crosses becomes two."""
    places = spans([tensor.size for tensor in values.tensors])

    def between(start: int, stop: int) -> Segments:
        pieces = [
            _piece(tensor, first - span.start, end - first)
            for span, tensor in zip(places, values.tensors, strict=True)
            if (first := max(start, span.start)) < (end := min(stop, span.stop))
        ]
        pieces = pieces or [values.tensors[0].view(0, (0,))]
        return Segments(pieces, values.device, joined=values.joined)

    return [between(start, stop) for start, stop in pairwise(cuts)]


def _piece(tensor: Array, start: int, size: int) -> Array:
    if size == tensor.size:
        return tensor
    row = tensor.size // tensor.shape[0]
    is_ragged = start % row or size % row
    return tensor.view(start, (size,) if is_ragged else (size // row, *tensor.shape[1:]))


class Sharded(Collective):
    """A rank sends each server its shard, and each server sends all ranks the compressed sum."""

    name = "sharded"

    def __init__(self, load: Load, site: Site) -> None:
        super().__init__(load, site)
        rank, size = self.group.rank, self.group.size
        cuts = edges(load.values[0], load.tree, size)
        self.served = cuts[rank], cuts[rank + 1]
        self._shards = [
            load._replace(values=[values], seed=derived(load.seed, FOR_SHARD, index)).coder(site)
            for index, values in enumerate(shards(load.values[0], cuts))
        ]
        self._use(*self._shards)
        for coder in self._shards:
            self._encode(coder)
        own = self._shards[rank]
        self._inboxes = [np.empty(own.layout.words, np.uint32) for _ in range(size)]
        self._replies = [np.empty(coder.layout.words, np.uint32) for coder in self._shards]
        # The workers' shared draws would pick the same values again, and scale them twice.
        self._reply_seeds = [derived(coder.seed, FOR_SERVER, 1) for coder in self._shards]
        self._decodings = [
            coder.pipelines[0].decode(Replaced(total))
            for coder, total in zip(self._shards, shards(load.total, cuts), strict=True)
        ]
        self._plan_server(own)
        self.transfer = [self._send, pause, self._serve, pause, self._collect]
        self.decoding = [self._decode]

    def _plan_server(self, own: Coder) -> None:
        """It is a lone worker, whose gradient is the sum of the messages for its shard."""
        form, site, contracts = own.values[0], self.site, self.load.rule.contracts
        values = residual = form.twin(Array.zeros(form.size, form.dtype))
        if contracts:
            self.memory[SERVER_RESIDUAL] = Array.zeros(form.size, form.dtype)
            residual = form.twin(self.memory[SERVER_RESIDUAL])
        rule = (ErrorFeedback if contracts else Rule)(site.verdict, self.load.tree, form.sizes)
        self._server = Coder(own.layout, [values], site, self._reply_seeds[self.group.rank])
        self.coders.append(self._server)
        self.adaptations["server"] = Adaptation([self._server], site, alone=True)
        self._adder = Adder(own.pipelines[0], values)
        self._serving = [
            *rule.offer(values, residual),
            *self._server.encode(),
            *rule.echo(self._server.pipelines[0], values),
            *rule.check_own(values, residual),
        ]
        self.closing = rule.remember(values, residual)

    def _send(self) -> None:
        has_fault = self.site.verdict.has_fault()
        messages = [coder.take(has_fault) for coder in self._shards]
        self._transfer = self.group.alltoall(messages, self._inboxes)

    def _serve(self) -> None:
        size, own = self.group.size, self._shards[self.group.rank]
        self._receive(self._inboxes, [own] * size, [own.seed] * size)
        self._adder.add_up(self._received)
        run(self._serving)
        reply = self._server.take(self.site.verdict.has_fault())
        self._transfer = self.group.allgather(reply, self._replies)

    def _collect(self) -> None:
        self._receive(self._replies, self._shards, self._reply_seeds)

    def _decode(self) -> None:
        for shard, words in enumerate(self._received):
            self._shards[shard].pipelines[0].write(words)
            run(self._decodings[shard])
