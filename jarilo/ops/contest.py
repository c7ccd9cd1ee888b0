"""Finding the fastest way to make one product, among those that agree with numpy."""

import dataclasses
import math
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices import Array, KernelDevice, Launch
from jarilo.devices.device import Pointer
from jarilo.devices.workspace import Workspace
from jarilo.errors import JariloError
from jarilo.ops.product import Product
from jarilo.ops.tuning import Choice
from jarilo.profiling.timing import samples_in_turns

# All race in the heats. The fastest then meets the default alone, since it may have been lucky.
HEAT_ROUNDS, FINAL_ROUNDS = 4, 9
# It has to win all but one round of the final, which chance does once in fifty times, and by this.
LEAST_GAIN = 0.03
# As a share of the largest result, for sums of up to _SHORT_SUM terms. It grows with their root.
_TOLERANCES = {"float32": 2e-5, "float64": 1e-12}
_SHORT_SUM = 1024
# Of whole numbers, such as the places of maxima, rounding may change this share.
_NEAR_TIES = 1e-3


@dataclass
class Verdict:
    default: Choice
    tried: int
    winner: Choice | None = None  # None if the default stays
    default_seconds: float | None = None  # None if it is among the faults
    seconds: float | None = None  # of whichever is to be used
    faults: list[str] = field(default_factory=list)


def hold(product: Product, device: KernelDevice) -> Verdict:
    """On copies of the product's Arrays, so that their values are real ones and are left alone."""
    choices, values = product.choices(device.traits), _Values()
    verdict = Verdict(default=choices[0], tried=len(choices))
    trial, reference = values.copies(product, 2)
    reference.compute()
    expected = [array.numpy() for array in reference.results()]
    if not all(np.isfinite(result).all() for result in expected):
        verdict.faults.append("its values are not finite, so nothing can be checked")
        return verdict

    racers: list[tuple[Choice, list[Launch]]] = []
    with Workspace().lending():
        for choice in choices:
            try:
                launches = trial.plan_as(choice, device)
                values.put_back()
                for launch in launches:
                    launch()
                fault = _disagreement(trial, expected)
            except JariloError as error:
                fault = f"fails: {error}"
            if fault is None:
                racers.append((choice, launches))
            else:
                verdict.faults.append(f"{choice} {fault}")
    if racers:
        values.put_back()
        _race(racers, device, verdict)
    return verdict


def _race(
    racers: list[tuple[Choice, list[Launch]]], device: KernelDevice, verdict: Verdict
) -> None:
    heats = samples_in_turns([launches for _, launches in racers], device, HEAT_ROUNDS)
    best = min(range(len(racers)), key=lambda index: min(heats[index]))
    if racers[0][0] != verdict.default:  # Whatever is right beats a default that is not.
        verdict.winner, verdict.seconds = racers[best][0], median(heats[best])
        return
    verdict.default_seconds = verdict.seconds = median(heats[0])
    if best == 0:
        return
    usual, rival = samples_in_turns([racers[0][1], racers[best][1]], device, FINAL_ROUNDS)
    verdict.default_seconds = verdict.seconds = median(usual)
    losses = sum(ours >= theirs for ours, theirs in zip(rival, usual, strict=True))
    if losses <= 1 and median(rival) < (1 - LEAST_GAIN) * median(usual):
        verdict.winner, verdict.seconds = racers[best][0], median(rival)


def _disagreement(product: Product, expected: list[NDArray[Any]]) -> str | None:
    terms = product.multiply_adds / product.out.size
    for array, wanted in zip(product.results(), expected, strict=True):
        actual = array.numpy()
        if wanted.dtype.kind != "f":
            if (share := np.mean(actual != wanted)) > _NEAR_TIES:
                return f"differs from numpy in {share:.1%} of its indices"
            continue
        error, largest = np.abs(actual - wanted).max(), np.abs(wanted).max()
        tolerance = _TOLERANCES[wanted.dtype.name] * math.sqrt(max(terms / _SHORT_SUM, 1))
        if not error <= tolerance * largest:
            return f"differs from numpy by {error:.3g}, in values of up to {largest:.3g}"
    return None


class _Values:
    """What a product's Arrays hold now. Those that share their values do so in a copy too."""

    def __init__(self) -> None:
        self._saved: dict[object, NDArray[Any]] = {}
        self._first: dict[object, Array] = {}

    def copies(self, product: Product, count: int) -> list[Product]:
        return [self._copy(product, {} if index else self._first) for index in range(count)]

    def put_back(self) -> None:
        """Into the first copy."""
        for place, array in self._first.items():
            array.assign(self._saved[place])

    def _copy(self, value: Any, made: dict[object, Array]) -> Any:
        if isinstance(value, Array) and value:
            place = value.storage, value.offset, value.nbytes, value.dtype
            if place not in self._saved:
                self._saved[place] = _present_values(value)
            if place not in made:
                made[place] = Array(self._saved[place])
            return made[place].view(0, value.shape)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [x.name for x in dataclasses.fields(value) if x.init]
            parts = {name: self._copy(getattr(value, name), made) for name in names}
            return dataclasses.replace(value, **parts)
        if isinstance(value, tuple | list):
            items = [self._copy(item, made) for item in value]
            return getattr(value, "_make", type(value))(items)  # A NamedTuple has the first.
        return value


def _present_values(array: Array) -> NDArray[Any]:
    """An Array that shares memory refuses to be read, but is right as its product starts."""
    storage = array.storage
    if storage.refusal is None:
        return array.numpy().reshape(-1)
    values = np.zeros(array.nbytes, np.uint8)
    if storage.device is not None and storage.buffer is not None:
        storage.device.download(Pointer(storage.buffer, storage.start + array.offset), values)
    return values.view(array.dtype)
