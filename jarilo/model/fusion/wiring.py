"""Fusion: what the rules know of a workflow, and the changes that they may make to it."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from numpy.typing import DTypeLike

from jarilo.devices import Array, KernelDevice, Launch, Shape
from jarilo.graph import Unit, Workflow
from jarilo.graph.unit import arrays_in
from jarilo.units import GradientUnit, Layer
from jarilo.units.layers.fusable import Ending, Fusable, Plan
from jarilo.units.layers.layer import array_in

# These lead to other units without any use of their Arrays.
_LINKS = ("workflow", "links_from", "links_to", "data_links", "sources")
_ABSENT = object()


class Overwrite(NamedTuple):
    result: Array
    source: Array
    besides: Sequence[Array]


class Fusion:
    """The units of one binding, which have no kernels yet. The layers have their shapes.

    `order` has all units that will run, in their order, and `made` the net's layers and the units
    that were derived from them. `ours` are those in both that do just what Jarilo wrote. An Array
    is `held` if it is the net's output, or if any other unit links to it or holds it.
    """

    def __init__(
        self,
        workflow: Workflow,
        device: KernelDevice,
        order: Sequence[Unit],
        made: Sequence[Unit],
        output: Array,
    ) -> None:
        self.device, self._workflow, self._output = device, workflow, output
        self.turn = {unit: index for index, unit in enumerate(order)}
        self._plain = {unit for unit in made if _is_plain(unit)}
        self.ours = [unit for unit in order if unit in self._plain and isinstance(unit, Fusable)]
        self.held = self.find_held()
        self._readers: dict[Array, list[Fusable]] = {}
        for unit in self.ours:
            for array in _inputs(unit):
                self._readers.setdefault(array, []).append(unit)
        self.removed: list[Array] = []
        self.temporaries: list[Array] = []
        self.overwrites: list[Overwrite] = []
        self._without_ending: set[Unit] = set()
        self._former: list[tuple[Unit, str, Any]] = []

    # Questions

    def find_held(self) -> set[Array]:
        others = (unit for unit in self._workflow.walk() if unit not in self._plain)
        return {self._output, *(array for unit in others for array in _held_by(unit))}

    def serves(self, layers: Sequence[Layer]) -> bool:
        """Whether it was made for these layers, and keeps all that units hold by now."""
        is_same = layers[-1].output is self._output and all(x in self.turn for x in layers)
        return is_same and not any(x and x.storage.refusal for x in self.find_held())

    def readers(self, array: Array) -> list[Fusable]:
        """Our layers that take it as an input, or our gradient units that take it as an error."""
        return self._readers.get(array, [])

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
        return array_in(unit, "err_input" if isinstance(unit, GradientUnit) else "output")

    def gradient(self, layer: Layer) -> GradientUnit | None:
        """The layer's gradient unit, if that runs and is ours. Any other holds what it needs."""
        for unit in self.ours:
            sources = (link.source for link in unit.data_links.values())
            if isinstance(unit, GradientUnit) and layer in sources:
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
        return not all(isinstance(unit, Layer) for unit in self.turn)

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

    def may_overwrite(self, result: Array, source: Array, *, besides: Sequence[Array] = ()) -> None:
        """Let the maker of `result` work in place, if it is the last user of `source`.

        It reads the Arrays `besides` in other ways, so none of them may lie where `source` does.
        """
        self.overwrites.append(Overwrite(result, source, besides))

    def undo(self) -> None:
        while self._former:
            unit, name, value = self._former.pop()
            if value is _ABSENT:
                delattr(unit, name)
            else:
                setattr(unit, name, value)
        for unit in self.ours:
            unit.drop_kernels()


def _nothing(device: KernelDevice) -> list[Launch]:
    return []


def _inputs(unit: Unit) -> list[Array]:
    names = ("err_output",) if isinstance(unit, GradientUnit) else ("input", "inputs")
    return [array for name in names for array in arrays_in(getattr(unit, name, None))]


def _is_plain(unit: Unit) -> bool:
    kind = type(unit)
    if not isinstance(unit, Fusable) or unit.force_numpy:
        return False
    if unit.gate_skip is not unit.usual_gate:  # While it is skipped, its last results must stay.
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
        elif isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset):
            pending += value


def _attributes(unit: Unit) -> list[Any]:
    own = [value for name, value in vars(unit).items() if name not in _LINKS]
    return own + [getattr(unit, name, None) for name in unit.data_links]
