"""Adaptation: how the state of adaptive stages follows a step, on one worker or on many."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.cluster import Transfer
from jarilo.compression.coder import Coder, Site
from jarilo.compression.segments import Segments, spans
from jarilo.compression.verdict import open_verdict
from jarilo.devices import Array, Launch


class Adaptation:
    """Stages work on a copy of the state, which is `kept` only if it and the step are sound.

    All workers' reports are merged, unless each worker can update its state `alone`.
    """

    def __init__(self, coders: Sequence[Coder], site: Site, *, alone: bool = False) -> None:
        self._coders, self._site = [coder for coder in coders if coder.state], site
        self.kept: list[tuple[str, Array]] = []
        # Before the step's encoding, after it, and after the step's last check.
        self.opening: list[Launch] = []
        self.sending: list[Launch] = []
        self.closing: list[Launch] = []
        self._reports: list[NDArray[Any]] = []  # each worker's
        self._sizes = [coder.pipelines[0].reports().size for coder in self._coders]
        self._transfer: Transfer[Any] | None = None
        self.bytes_per_step = 0
        if not self._coders:
            return
        dtype = self._coders[0].layout.dtype
        if alone or (site.group is None and len(self._coders[0].pipelines) == 1):
            self.closing += [x for coder in self._coders for x in coder.pipelines[0].update_state()]
        else:
            self.sending, self.closing = [self._send], [self._merge]
            self.bytes_per_step = sum(self._sizes) * dtype.itemsize
        self._plan_keeping(dtype)

    def _plan_keeping(self, dtype: np.dtype[Any]) -> None:
        # A state that overflows is dropped, and leaves the step as it is: hence a second verdict.
        device, keeping = self._site.device, list[Launch]()
        verdict = open_verdict(device, dtype)
        for name, array in (item for coder in self._coders for item in coder.state.items()):
            self.kept.append((name, Array(array.numpy())))
            working, kept = Segments([array], device), Segments([self.kept[-1][1]], device)
            self.opening.append(verdict.put(working, kept))
            self.closing += [self._site.verdict.spoil(working), verdict.check(working)]
            keeping.append(verdict.put(kept, working))
        self.closing += [*keeping, verdict.clear()]

    def _send(self) -> None:
        by_coder = [[pipeline.reports() for pipeline in coder.pipelines] for coder in self._coders]
        self._reports = [np.concatenate(parts) for parts in zip(*by_coder, strict=True)]
        if (group := self._site.group) is not None:
            (own,) = self._reports
            self._reports = [np.empty_like(own) for _ in range(group.size)]
            self._transfer = group.allgather(own, self._reports)

    def _merge(self) -> None:
        if self._transfer is not None:
            self._transfer.wait()
        if not self._site.verdict.has_fault():
            with np.errstate(over="ignore", invalid="ignore"):
                for coder, span in zip(self._coders, spans(self._sizes), strict=True):
                    coder.pipelines[0].merge_state([reports[span] for reports in self._reports])
