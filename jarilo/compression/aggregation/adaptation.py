"""Adaptation: how the state of adaptive stages follows a step, on one worker or on many."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.cluster import Transfer
from jarilo.compression.aggregation.guard import open_guard
from jarilo.compression.aggregation.mailbox import Mailbox, Site
from jarilo.compression.planning.segments import Segments
from jarilo.compression.wire.sizes import spans
from jarilo.devices import Array, Launch


class Adaptation:
    """Stages work on a copy of the state, which is `kept` only if it and the step are sound.

    All workers' reports are merged, unless each worker can update its state `alone`.
    """

    def __init__(self, mailboxes: Sequence[Mailbox], site: Site, *, alone: bool = False) -> None:
        self._mailboxes, self._site = [mailbox for mailbox in mailboxes if mailbox.state], site
        self.kept: list[tuple[str, Array]] = []
        # Before the step's encoding, after it, and after the step's last check.
        self.opening: list[Launch] = []
        self.sending: list[Launch] = []
        self.closing: list[Launch] = []
        self._reports: list[NDArray[Any]] = []  # each worker's
        self._sizes = [mailbox.pipelines[0].reports().size for mailbox in self._mailboxes]
        self._transfer: Transfer[Any] | None = None
        self.bytes_per_step = 0
        if not self._mailboxes:
            return
        dtype = self._mailboxes[0].layout.dtype
        if alone or (site.group is None and len(self._mailboxes[0].pipelines) == 1):
            self.closing += [
                x for mailbox in self._mailboxes for x in mailbox.pipelines[0].update_state()
            ]
        else:
            self.sending, self.closing = [self._send], [self._merge]
            self.bytes_per_step = sum(self._sizes) * dtype.itemsize
        self._plan_keeping(dtype)

    def _plan_keeping(self, dtype: np.dtype[Any]) -> None:
        # A state that overflows is dropped, and leaves the step as it is: hence a second guard.
        device, keeping = self._site.device, list[Launch]()
        guard = open_guard(device, dtype)
        for name, array in (item for mailbox in self._mailboxes for item in mailbox.state.items()):
            self.kept.append((name, Array(array.numpy())))
            working, kept = Segments([array], device), Segments([self.kept[-1][1]], device)
            self.opening.append(guard.put(working, kept))
            self.closing += [self._site.guard.spoil(working), guard.check(working)]
            keeping.append(guard.put(kept, working))
        self.closing += [*keeping, guard.clear()]

    def _send(self) -> None:
        by_mailbox = [
            [pipeline.reports() for pipeline in mailbox.pipelines] for mailbox in self._mailboxes
        ]
        self._reports = [np.concatenate(parts) for parts in zip(*by_mailbox, strict=True)]
        if (group := self._site.group) is not None:
            (own,) = self._reports
            self._reports = [np.empty_like(own) for _ in range(group.size)]
            self._transfer = group.allgather(own, self._reports)

    def _merge(self) -> None:
        if self._transfer is not None:
            self._transfer.wait()
        if not self._site.guard.has_fault():
            with np.errstate(over="ignore", invalid="ignore"):
                for mailbox, span in zip(self._mailboxes, spans(self._sizes), strict=True):
                    mailbox.pipelines[0].merge_state([reports[span] for reports in self._reports])
