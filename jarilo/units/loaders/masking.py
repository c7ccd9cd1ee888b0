"""Hiding tokens for a masked language model, as in BERT (Devlin and others, 2019)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices import Array, Launch, Program
from jarilo.errors import JariloValueError
from jarilo.graph import AcceleratedUnit, Bool, Workflow
from jarilo.random import Purpose, philox

Ids = NDArray[Any]

_MILLION = 10**6
_FNV_START, _FNV_PRIME = 0x811C9DC5, 0x01000193


@dataclass(frozen=True)
class Masking:
    """Picks a `share` of each sequence's ordinary tokens, and at least one.

    Of those, 80% become `mask_id`, 10% a random ordinary token, and 10% stay. Since their number
    is not left to chance, each rank knows how many a whole step has.
    """

    n_ids: int
    mask_id: int
    special_ids: tuple[int, ...]  # in order, with `mask_id` among them
    share: float

    def __post_init__(self) -> None:
        if len(self.special_ids) == self.n_ids:
            raise JariloValueError("all ids are special, so none can be masked")

    @property
    def millionths(self) -> int:
        """The share, so that hosts and devices round alike."""
        return round(self.share * _MILLION)

    def are_ordinary(self, ids: Ids) -> NDArray[np.bool_]:
        return (ids >= 0) & ~np.isin(ids, self.special_ids)

    def picks(self, ordinary: Any) -> Any:
        """How many are picked of so many."""
        rounded = (np.int64(self.millionths) * ordinary + _MILLION // 2) // _MILLION
        return np.minimum(np.maximum(rounded, 1), ordinary)

    def apply(self, ids: Ids, draw: tuple[int, int, int] | None = None) -> tuple[Ids, Ids]:
        """The masked ids and their labels. `draw` is a seed, a step and the first row's place.

        Without it, a sequence's mask depends on its tokens alone.
        """
        ordinary = self.are_ordinary(ids)
        seed, step, first = draw or (0, 0, 0)
        keys = first + np.arange(len(ids)) if draw else _hashes(ids)
        numbers = ordinary.cumsum(1) - ordinary
        words = philox(seed, numbers, keys[:, np.newaxis], step, Purpose.MASKING).astype(np.int64)
        # Knuth's selection sampling: each is picked with the chance of wanted / left.
        left, picked = ordinary.sum(1), np.zeros_like(ordinary)
        wanted = self.picks(left)
        for column in range(ids.shape[1]):
            picked[:, column] = ordinary[:, column] & (words[:, column, 0] * left >> 32 < wanted)
            wanted, left = wanted - picked[:, column], left - ordinary[:, column]
        others = np.delete(np.arange(self.n_ids), self.special_ids)
        tenths, random = words[..., 1] * 10 >> 32, others[words[..., 2] * len(others) >> 32]
        hidden = np.select([tenths < 8, tenths == 8], [self.mask_id, random], ids)
        return np.where(picked, hidden, ids), np.where(picked, ids, -1)


def _hashes(ids: Ids) -> NDArray[np.uint32]:
    """FNV-1a of each row's tokens."""
    hashes = np.full(len(ids), _FNV_START, np.uint32)
    for column in ids.T:
        hashes = np.where(column < 0, hashes, (hashes ^ column.astype(np.uint32)) * _FNV_PRIME)
    return hashes


class TokenMasker(AcceleratedUnit):
    """Masks a minibatch's `ids` in place, and writes their `labels`.

    Training draws by `seed`, the step and a sample's place in the global batch, which `position`
    holds. Otherwise a sequence always gets the same mask.
    """

    view_group = "LOADER"
    result_attrs = ("ids", "labels")
    compiled_in = ("masking", "seed", "ids")
    labels: Array
    position: Array
    seed: int
    training: Bool | bool

    def __init__(self, workflow: Workflow | None, *, masking: Masking) -> None:
        super().__init__(workflow)
        self.masking = masking
        self.ids = Array()  # Not demanded, since it comes before the Input that owns them.
        self.demand("labels", "position", "seed", "training")

    def numpy_run(self) -> None:
        step, first = self.position.mem.tolist()
        draw = (self.seed, step, first) if self.training else None
        self.ids.mem, self.labels.mem = self.masking.apply(self.ids.mem, draw)

    def kernel_init(self) -> None:
        program, masking = Program(self.kernel_device, "masking"), self.masking
        special = Array(np.array(masking.special_ids, np.int32)), len(masking.special_ids)
        rule = *special, masking.n_ids, masking.mask_id, masking.millionths, int(Purpose.MASKING)
        arguments = self.ids, self.labels, *self.ids.shape, *rule
        groups = program.groups_for(self.ids.shape[0], cost=16 * self.ids.shape[1])
        drawn, fixed = (
            program.plan("mask_tokens", *arguments, *draw, groups=groups)
            for draw in ((self.seed, self.position), (0, None))
        )
        self.launches, self._fixed = [drawn], fixed

    def _due_launches(self) -> list[Launch]:
        return self.launches if self.training else [self._fixed]
