"""What a profile finds. As JSON, these are the contents of profile.json.

Times, counts and sizes are means for one training step, or for one minibatch of evaluation.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass
class KernelCost:
    name: str
    program: str
    product: str | None  # the one that it helps to make
    launches: float = 0.0
    ms: float = 0.0
    bytes: float = 0.0  # of the Arrays that it is given
    multiply_adds: float = 0.0  # an even share of its product's


@dataclass
class UnitCost:
    name: str
    kind: str
    host_ms: float = 0.0  # only while the device has no kernel running
    host_multiply_adds: float = 0.0
    kernels: list[KernelCost] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return self.host_ms + sum(kernel.ms for kernel in self.kernels)


@dataclass
class Phase:
    name: str  # "training" or "evaluation"
    count: int  # of steps or minibatches
    is_warm: bool  # False if the run was too short to leave the first ones out
    idle_ms: float  # between kernels, while no unit runs on the host
    units: list[UnitCost]

    @property
    def ms(self) -> float:
        return self.idle_ms + sum(unit.ms for unit in self.units)


@dataclass
class Peaks:
    gflops: float
    gb_per_second: float


@dataclass
class Worker:
    device: str
    dtype: str
    peaks: Peaks
    phases: list[Phase]

    @classmethod
    def from_json(cls, worker: Mapping[str, Any]) -> Worker:
        def unit_from(unit: dict[str, Any]) -> UnitCost:
            kernels = [KernelCost(**kernel) for kernel in unit["kernels"]]
            return replace(UnitCost(**unit), kernels=kernels)

        phases = [Phase(**x | {"units": [*map(unit_from, x["units"])]}) for x in worker["phases"]]
        return cls(worker["device"], worker["dtype"], Peaks(**worker["peaks"]), phases)
