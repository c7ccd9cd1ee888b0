"""Lets the exchange between ranks overlap the backward pass."""

from jarilo.devices import Array
from jarilo.graph import Unit, Workflow
from jarilo.graph.unit import arrays_in
from jarilo.units import Add, GradientCompressor, GradientUnit
from jarilo.units.compressor import BucketStarter
from jarilo.units.losses import Evaluator


def link_starters(workflow: Workflow, compressor: GradientCompressor) -> None:
    """Put a BucketStarter after each unit that finishes gradients while others are yet to run.

    Any other kind of unit on the way to the compressor, such as a clipper, may need them first.
    """
    makers: dict[Array, list[Unit]] = {gradient: [] for gradient in compressor.gradients}
    for unit in (unit for unit in workflow.units if unit is not compressor):
        for name in unit.result_attrs or ():
            for array in arrays_in(getattr(unit, name, None)):
                makers.get(array, []).append(unit)
    early: dict[Unit, list[Array]] = {}
    for gradient, units in makers.items():
        if len(units) == 1 and _only_backward_follows(units[0], compressor):
            early.setdefault(units[0], []).append(gradient)
    for unit, gradients in early.items():
        followers = [*unit.links_to, compressor]
        starter = BucketStarter(workflow, compressor, gradients).link_from(unit)
        starter.gate_skip = compressor.gate_skip
        for follower in followers:
            follower.link_from(starter)


def _only_backward_follows(maker: Unit, compressor: GradientCompressor) -> bool:
    reached = [maker]
    for unit in reached:
        reached += [x for x in unit.links_to if x is not compressor and x not in reached]
    return len(reached) > 1 and all(isinstance(x, Evaluator | GradientUnit | Add) for x in reached)
