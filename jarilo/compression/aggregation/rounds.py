"""Rounds: a rule and a route, joined into one step for the tensors that share a message."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from jarilo.compression.aggregation.adaptation import Adaptation
from jarilo.compression.aggregation.collectives import AllReduce
from jarilo.compression.aggregation.endpoint import Endpoint, Site, layout_for
from jarilo.compression.aggregation.feedback import DENSE, Rule
from jarilo.compression.aggregation.routes import Alone, InPlace, Load, Route, Simulated
from jarilo.compression.slots.segments import Replaced, Segments
from jarilo.compression.tree import Tree
from jarilo.devices import Array, Launch


@dataclass
class Round:
    """A step's launches. All rounds' `checks` come before any round's `closing`."""

    sending: list[Launch]  # with pauses
    checks: list[Launch] = field(default_factory=list)
    closing: list[Launch] = field(default_factory=list)
    adaptations: dict[str, Adaptation] = field(default_factory=dict)
    route: Route | None = None

    def adapt(self, adaptations: dict[str, Adaptation]) -> "Round":
        self.adaptations = adaptations
        for adaptation in adaptations.values():
            self.sending[:0] = adaptation.opening
            self.closing += adaptation.closing
        return self


class Channel:
    """Tensors that share a message, and the rule's memory of them, dense round or compressed."""

    def __init__(self, values: Sequence[Segments], rule: type[Rule], site: Site, seed: int) -> None:
        self.values, self._rule, self._site, self._seed = values, rule, site, seed
        self._flats = [self._zeros() for _ in values] if rule.own_memory else []
        # Where a rule has no memory, the values stand in, and it leaves them alone.
        self.own = [values[0].twin(flat) for flat in self._flats] or values
        self.memory = {rule.own_memory: self._flats[0]} if rule.own_memory else {}
        self._shared = values[0]
        if rule.shared_memory:
            self.memory[rule.shared_memory] = self._zeros()
            self._shared = values[0].twin(self.memory[rule.shared_memory])

    def dense_round(self) -> Round:
        if self._site.group is not None and self.values[0].size:
            return self.round(DENSE, AllReduce)
        return self.round(DENSE, Simulated if len(self.values) > 1 else Alone)

    def round(self, tree: Tree, kind: type[Route]) -> Round:
        """The first worker's values end as the result."""
        result, guard = self.values[0], self._site.guard
        # A sum that the rule does not keep is decoded last, straight into the result. That saves
        # a gradient's worth of memory, and two passes.
        is_late = kind.decodes_apart and not self._rule.shared_memory
        total = result if is_late or kind is Alone or not self._rule.own_memory else self._scratch
        ranks = 1 if self._site.group is None else self._site.group.size
        rule = self._rule(guard, tree, result.sizes, unchecked_terms=ranks if is_late else 0)
        route = kind(Load(tree, rule, self.values, total, self._seed), self._site)
        workers = list(zip(self.values, self.own, strict=True))
        sending = [launch for worker in workers for launch in rule.offer(*worker)]
        sending += route.encoding
        sending += [launch for worker in workers for launch in rule.check_own(*worker)]
        sending += [x for adaptation in route.adaptations.values() for x in adaptation.sending]
        sending += route.transfer
        closing = [launch for worker in workers for launch in rule.remember(*worker)]
        (closing if is_late else sending).extend(route.decoding)
        closing += [*route.closing, *rule.conclude(result, total, self._shared)]
        checks = rule.check_total(total, self._shared)
        closing.append(guard.spoil(result))
        return Round(sending, checks, closing, route=route).adapt(route.adaptations)

    def round_in_place(self, tree: Tree) -> Round:
        """For the only channel of a lone worker with error feedback, if the codec only selects."""
        rule = self._rule(self._site.guard, tree, self.values[0].sizes)
        load = Load(tree, rule, self.values, self.values[0], self._seed)
        route = InPlace(load, self._site, self._flats[0])
        return Round(route.encoding, route=route).adapt(route.adaptations)

    @cached_property
    def _scratch(self) -> Segments:
        return self.values[0].twin(self._zeros())

    def _zeros(self) -> Array:
        return Array.zeros(self.values[0].size, self.values[0].dtype)


def clipping_round(clips: Tree, workers: Sequence[Segments], site: Site) -> Round:
    """Clips each worker's values in place, by way of a message that is never sent."""
    endpoint = Endpoint(
        layout_for(clips, workers[0], contracts=False, clipped=False), workers, site, 0
    )
    adaptation, launches = Adaptation([endpoint], site), list[Launch]()
    for worker, (pipeline, values) in enumerate(zip(endpoint.pipelines, workers, strict=True)):
        launches += [*endpoint.encode(worker), *pipeline.decode(Replaced(values))]
    return Round([*launches, *adaptation.sending]).adapt({"clip": adaptation})
