"""Rotary positions, of Su and others (2021)."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices import Array, KernelDevice, Launch, Program


@cache
def angles(base: float, positions: int, width: int) -> NDArray[Any]:
    """(positions, 2, width / 2): the cosines, then the sines."""
    turns = np.outer(np.arange(positions), base ** (-np.arange(0, width, 2) / width))
    return np.stack([np.cos(turns), np.sin(turns)], axis=1)


@dataclass(frozen=True)
class Rotation:
    """Turns the values i and i + width / 2 of each head as a pair, by the token's position.

    `table` holds the `angles`. The first `count` tokens are in use. `out` may be `source`.
    """

    source: Array
    out: Array
    table: Array
    positions: Array
    count: Array
    backwards: bool = False

    def compute(self) -> None:
        count, half = self.count.mem.item(), self.table.shape[-1]
        source, out = (
            x.mem.reshape(self.positions.size, -1, 2, half)[:count] for x in (self.source, self.out)
        )
        cos, sin = self.table.mem[self.positions.mem.ravel()[:count], np.newaxis].transpose(
            2, 0, 1, 3
        )
        first, second, sin = source[:, :, 0], source[:, :, 1], -sin if self.backwards else sin
        out[:] = np.stack([first * cos - second * sin, second * cos + first * sin], axis=2)

    def plan(self, device: KernelDevice) -> list[Launch]:
        program, half = Program(device, "rotary", dtype=self.out.dtype), self.table.shape[-1]
        arrays = self.source, self.out, self.table, self.positions, self.count
        arguments = *arrays, self.out.shape[-1] // (2 * half), half, -1 if self.backwards else 1
        return [program.plan("turn", *arguments, groups=program.groups_for(self.out.size))]
