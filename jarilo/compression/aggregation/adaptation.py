"""Adaptation: how the state of adaptive stages follows a step, on one worker or on many."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.cluster import Transfer
from jarilo.compression.aggregation.endpoint import Endpoint, Site
from jarilo.compression.aggregation.guard import open_guard
from jarilo.compression.slots.segments import Segments
from jarilo.compression.wire.sizes import spans
from jarilo.devices import Array, Launch


class Adaptation:
    """Stages work on a copy of the state, which is `kept` only if it and the step are sound.

    All workers' reports are merged, unless each worker can update its state `alone`.
    """

    def __init__(self, endpoints: Sequence[Endpoint], site: Site, *, alone: bool = False) -> None:
        self._endpoints, self._site = [endpoint for endpoint in endpoints if endpoint.state], site
        self.kept: list[tuple[str, Array]] = []
        # Before the step's encoding, after it, and after the step's last check.
        self.opening: list[Launch] = []
        self.sending: list[Launch] = []
        self.closing: list[Launch] = []
        self._reports: list[NDArray[Any]] = []  # each worker's
        self._sizes = [endpoint.pipelines[0].reports().size for endpoint in self._endpoints]
        self._transfer: Transfer[Any] | None = None
        self.bytes_per_step = 0
        if not self._endpoints:
            return
        dtype = self._endpoints[0].layout.dtype
        if alone or (site.group is None and len(self._endpoints[0].pipelines) == 1):
            self.closing += [
                x for endpoint in self._endpoints for x in endpoint.pipelines[0].update_state()
            ]
        else:
            self.sending, self.closing = [self._send], [self._merge]
            self.bytes_per_step = sum(self._sizes) * dtype.itemsize
        self._plan_keeping(dtype)

    def _plan_keeping(self, dtype: np.dtype[Any]) -> None:
        # A state that overflows is dropped, and leaves the step as it is: hence a second guard.
        device, keeping = self._site.device, list[Launch]()
        guard = open_guard(device, dtype)
        for name, array in (
            item for endpoint in self._endpoints for item in endpoint.state.items()
        ):
            self.kept.append((name, Array(array.numpy())))
            working, kept = Segments([array], device), Segments([self.kept[-1][1]], device)
            self.opening.append(guard.put(working, kept))
            self.closing += [self._site.guard.spoil(working), guard.check(working)]
            keeping.append(guard.put(kept, working))
        self.closing += [*keeping, guard.clear()]

    def _send(self) -> None:
        by_endpoint = [
            [pipeline.reports() for pipeline in endpoint.pipelines] for endpoint in self._endpoints
        ]
        self._reports = [np.concatenate(parts) for parts in zip(*by_endpoint, strict=True)]
        if (group := self._site.group) is not None:
            (own,) = self._reports
            self._reports = [np.empty_like(own) for _ in range(group.size)]
            self._transfer = group.allgather(own, self._reports)

    def _merge(self) -> None:
        if self._transfer is not None:
            self._transfer.wait()
        if not self._site.guard.has_fault():
            with np.errstate(over="ignore", invalid="ignore"):
                for endpoint, span in zip(self._endpoints, spans(self._sizes), strict=True):
                    endpoint.pipelines[0].merge_state([reports[span] for reports in self._reports])
