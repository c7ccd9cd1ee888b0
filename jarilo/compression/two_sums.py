"""TwoSums: PowerSGD's own route, on which workers sum one factor before they make the other."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.cluster import Transfer
from jarilo.compression.coder import Site
from jarilo.compression.feedback import split_clips
from jarilo.compression.routes import Load, Route, pause
from jarilo.compression.slot import Replaced
from jarilo.compression.stages.powersgd import PowerSGD
from jarilo.compression.tree import Tree
from jarilo.devices import Array


class TwoSums(Route):
    """All workers end with the same factors of the sum, and each counts an equal share as its own.

    The whole of it is `encoding`, since the rule's echo needs both sums.
    """

    name = "allreduce"

    @staticmethod
    def suits(tree: Tree, *, joined: bool) -> bool:
        rest = split_clips(tree)[1]
        return isinstance(rest.stage, PowerSGD) and not rest.children and not joined

    def __init__(self, load: Load, site: Site) -> None:
        super().__init__(load, site)
        self._use(coder := load.coder(site, in_unison=True), adapts_alone=True)
        self._transfer: Transfer[None] | None = None
        self._sum: NDArray[Any]
        root = coder.layout.root
        assert isinstance(root.stage, PowerSGD)
        workers = list(zip(coder.pipelines, load.values, coder.counts, strict=True))
        rounds = []
        for pipeline, values, counts in workers:
            self.encoding += pipeline.passes.open(values, counts, None)
            self.encoding.append(site.verdict.heed(pipeline.message))
            rounds.append(root.stage.plan_rounds(pipeline.slot(root), values))
        summed_bytes = 0
        for turns in zip(*rounds, strict=True):
            self.encoding += [launch for turn in turns for launch in turn.launches]
            if summands := [turn.summand for turn in turns if turn.summand and turn.summand.size]:
                summed_bytes += summands[0].nbytes
                self.encoding += [
                    partial(self._send, summands),
                    pause,
                    partial(self._put, summands),
                ]
        share = 1 / (len(workers) if site.group is None else site.group.size)
        for worker, (pipeline, values, _) in enumerate(workers):
            totals = [] if worker else [Replaced(load.total)]
            self.encoding += pipeline.passes.seal()
            self.encoding += load.rule.echo(pipeline, values, *totals, share=share)
        if site.group is not None:
            self.unsent_bytes = coder.pipelines[0].message.nbytes - summed_bytes

    def _send(self, summands: list[Array]) -> None:
        self._sum = summands[0].numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            for summand in summands[1:]:
                self._sum += summand.numpy()
        if self.site.group is not None:
            if self.site.verdict.has_fault():
                self._sum[0] = np.nan
            self._transfer = self.site.group.allreduce(self._sum)

    def _put(self, summands: list[Array]) -> None:
        if self._transfer is not None:
            self._transfer.wait()
        if not np.isfinite(self._sum).all():
            self.site.verdict.condemn()
        for summand in summands:
            summand.assign(self._sum)
