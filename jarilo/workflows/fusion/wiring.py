"""Fusion: what the rules know of a workflow, and the changes that they may make to it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import DTypeLike

from jarilo.devices import Array, KernelDevice, Launch, Shape
from jarilo.graph import Unit
from jarilo.graph.unit import arrays_in
from jarilo.units import GradientUnit, Layer
from jarilo.units.layers.fusable import Ending, Fusable, Plan
from jarilo.workflows.net import Input

# These lead to other units without any use of their Arrays.
_LINKS = ("workflow", "links_from", "links_to", "data_links", "sources")
_ABSENT = object()


class Fusion:
    """The units of one binding, which have no kernels yet. The layers have their shapes.

    `order` has all units that will run, in their order, and `made` those that the net and its
    derived backward graph consist of. `ours` are those of `made` that do just what Jarilo wrote.
    An Array that any other unit links to or holds is `held`.
    """

    def __init__(
        self,
        device: KernelDevice,
        order: Sequence[Unit],
        made: Sequence[Unit],
        everyone: Sequence[Unit],
        last: Layer,
    ) -> None:
        self.device, self.order = device, list(order)
        self.turn = {unit: index for index, unit in enumerate(order)}
        plain = {unit for unit in made if unit in self.turn and _is_plain(unit)}
        self.ours = [unit for unit in order if unit in plain and isinstance(unit, Fusable)]
        self._others, self._last = [unit for unit in everyone if unit not in plain], last
        self.held = self.find_held()
        self.removed: list[Array] = []
        self.temporaries: list[Array] = []
        self.overwrites: list[tuple[Array, Array]] = []
        self._without_ending: set[Unit] = set()
        self._former: list[tuple[Unit, str, Any]] = []

    # Questions

    def find_held(self) -> set[Array]:
        found = (array for unit in self._others for array in _held_by(unit))
        return {self._last.output, *found}

    def serves(self, layers: Sequence[Layer]) -> bool:
        """Whether these are still the layers that it was made for."""
        return layers[-1] is self._last and all(layer in self.turn for layer in layers)

    def readers(self, array: Array) -> list[Fusable]:
        """Our layers that take it as an input, or our gradient units that take it as an error."""
        return [unit for unit in self.ours for taken in _inputs(unit) if taken is array]

    def sole_reader(self, array: Array) -> Fusable | None:
        """The one reader, if no unit holds the Array and that one still does just its own work."""
        readers = self.readers(array)
        if array in self.held or len(readers) != 1 or not self.is_untouched(readers[0]):
            return None
        return readers[0]

    def maker(self, array: Array) -> Fusable | None:
        """The first of our units whose `result` it is: one with an ending, before the idle ones."""
        return next((unit for unit in self.ours if self.result(unit) is array), None)

    def result(self, unit: Fusable) -> Array:
        """Where its output or its err_input goes by now."""
        if unit.fused_ending is not None:
            return unit.fused_ending.out
        return unit.err_input if isinstance(unit, GradientUnit) else unit.output  # type: ignore[attr-defined,no-any-return]

    def gradient(self, layer: Layer) -> GradientUnit | None:
        """The layer's gradient unit, if that runs and is ours. Any other holds what it needs."""
        for unit in self.ours:
            links = unit.data_links.values()
            if isinstance(unit, GradientUnit) and any(
                link.source is layer and link.attribute != "err_input" for link in links
            ):
                return unit
        return None

    def is_untouched(self, unit: Fusable) -> bool:
        return unit.fused_plans is None and unit.fused_ending is None

    def can_end(self, unit: Fusable) -> bool:
        if unit.fused_plans is None:
            return unit.takes_ending
        return unit not in self._without_ending

    @property
    def trains(self) -> bool:
        """False in `predict`, where the layers run alone."""
        return not all(isinstance(unit, Layer) for unit in self.order)

    # Changes

    def set(self, unit: Unit, **values: Any) -> None:
        """Give attributes values until `undo`."""
        for name, value in values.items():
            self._former.append((unit, name, vars(unit).get(name, _ABSENT)))
            setattr(unit, name, value)

    def replace(
        self,
        unit: Fusable,
        plan: Plan,
        *,
        when: Literal["always", "training", "evaluation"] = "always",
        takes_ending: bool = False,
    ) -> None:
        """Have the unit launch what `plan` returns, in place of all its own work.

        `plan` is called after all rules and after the unit's `prepare`. With `takes_ending`, it
        heeds a `fused_ending` that a later rule may give the unit.
        """
        if when == "training" and not self.trains:
            return
        modes = (True, False) if when == "always" or not self.trains else (when == "training",)
        self.set(unit, fused_plans={**(unit.fused_plans or {}), **dict.fromkeys(modes, plan)})
        if not takes_ending:
            self._without_ending.add(unit)

    def idle(
        self, unit: Fusable, *, when: Literal["always", "training", "evaluation"] = "always"
    ) -> None:
        self.replace(unit, _nothing, when=when)

    def end(self, unit: Fusable, ending: Ending) -> None:
        """Have a unit that `can_end` write to `ending.out`, and no longer to its `result`."""
        self.remove(self.result(unit))
        self.set(unit, fused_ending=ending)

    def remove(self, *arrays: Array) -> None:
        """Say that nothing writes these any more, so that a kernel which takes one is an error."""
        self.removed += arrays

    def temporary(self, shape: int | Shape, dtype: DTypeLike) -> Array:
        """An Array with any contents, which last from its first user's turn to its last one's."""
        self.temporaries.append(Array.zeros(shape, dtype))
        return self.temporaries[-1]

    def may_overwrite(self, result: Array, source: Array) -> None:
        """Let the maker of `result` work in place, if it is the last user of `source`."""
        self.overwrites.append((result, source))

    def undo(self) -> None:
        while self._former:
            unit, name, value = self._former.pop()
            unit.device = None  # Its kernels were planned for other work.
            if value is _ABSENT:
                delattr(unit, name)
            else:
                setattr(unit, name, value)


def _nothing(device: KernelDevice) -> list[Launch]:
    return []


def _inputs(unit: Unit) -> list[Array]:
    names = ("err_output",) if isinstance(unit, GradientUnit) else ("input", "inputs")
    return [array for name in names for array in arrays_in(getattr(unit, name, None))]


def _is_plain(unit: Unit) -> bool:
    kind = type(unit)
    if not isinstance(unit, Fusable) or isinstance(unit, Input) or unit.force_numpy:
        return False
    is_patched = any(callable(getattr(kind, name, None)) for name in vars(unit))
    blends = isinstance(unit, GradientUnit) and (unit.err_input_alpha != 1 or unit.err_input_beta)
    return kind.__module__.startswith("jarilo.units.") and not is_patched and not blends


def _held_by(unit: Unit) -> Iterator[Array]:
    """The Arrays in its attributes, in their lists and dicts, and in layers that are among them."""
    seen, pending = {id(unit)}, _attributes(unit)
    for value in pending:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Array):
            yield value
        elif isinstance(value, Fusable):
            pending += _attributes(value)
        elif isinstance(value, Mapping):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset):
            pending += value


def _attributes(unit: Unit) -> list[Any]:
    own = [value for name, value in vars(unit).items() if name not in _LINKS]
    return own + [getattr(unit, name, None) for name in unit.data_links]
