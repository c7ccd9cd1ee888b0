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

# All are timed briefly. The fastest is then timed against the default, since it may be luck.
SURVEY_ROUNDS, FINAL_ROUNDS = 4, 9
# It has to win all but one round of the final, which chance does once in fifty times, and by this.
LEAST_GAIN = 0.03
# As a share of the largest result, for sums of up to _SHORT_SUM terms. It grows with their root.
_TOLERANCES = {"float32": 2e-5, "float64": 1e-12}
_SHORT_SUM = 1024
# Of whole numbers, such as the places of maxima, rounding may change this share.
_NEAR_TIES = 1e-3


@dataclass
class Outcome:
    default: Choice
    tried: int
    winner: Choice | None = None  # None if the default stays
    default_seconds: float | None = None  # None if it is among the faults
    seconds: float | None = None  # of whichever is to be used
    faults: list[str] = field(default_factory=list)


def search(product: Product, device: KernelDevice) -> Outcome:
    """On copies of the product's Arrays, so that their values are real ones and are left alone."""
    choices, values = product.choices(device.traits), _Values()
    outcome = Outcome(default=choices[0], tried=len(choices))
    trial, reference = values.copies(product, 2)
    reference.compute()
    expected = [array.numpy() for array in reference.results()]
    if not all(np.isfinite(result).all() for result in expected):
        outcome.faults.append("its values are not finite, so nothing can be checked")
        return outcome

    valid: list[tuple[Choice, list[Launch]]] = []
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
                valid.append((choice, launches))
            else:
                outcome.faults.append(f"{choice} {fault}")
    if valid:
        values.put_back()
        _time(valid, device, outcome)
    return outcome


def _time(valid: list[tuple[Choice, list[Launch]]], device: KernelDevice, outcome: Outcome) -> None:
    survey = samples_in_turns([launches for _, launches in valid], device, SURVEY_ROUNDS)
    best = min(range(len(valid)), key=lambda index: min(survey[index]))
    if valid[0][0] != outcome.default:  # Whatever is right beats a default that is not.
        outcome.winner, outcome.seconds = valid[best][0], median(survey[best])
        return
    outcome.default_seconds = outcome.seconds = median(survey[0])
    if best == 0:
        return
    usual, challenger = samples_in_turns([valid[0][1], valid[best][1]], device, FINAL_ROUNDS)
    outcome.default_seconds = outcome.seconds = median(usual)
    losses = sum(ours >= theirs for ours, theirs in zip(challenger, usual, strict=True))
    if losses <= 1 and median(challenger) < (1 - LEAST_GAIN) * median(usual):
        outcome.winner, outcome.seconds = valid[best][0], median(challenger)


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
