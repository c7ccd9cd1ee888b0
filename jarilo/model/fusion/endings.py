"""Sums and activations become the ending of the unit before them, forward and backward."""

from dataclasses import replace

from jarilo.devices import Array
from jarilo.model.fusion.wiring import Fusion
from jarilo.ops.activations import ACTIVATIONS
from jarilo.units import Activation, Add, GDActivation, GDAdd, GradientUnit, Layer
from jarilo.units.layers.fusable import Ending, Fusable
from jarilo.units.layers.weighted import WeightedLayer
from jarilo.units.layers.weighted_gradient import WeightedGradient


def end_layers(fusion: Fusion) -> None:
    """A layer without an activation takes on an Add and an Activation that follow it."""
    for unit in fusion.ours:
        if isinstance(unit, Add) and unit.sources:
            _take_sum(fusion, unit)
        elif isinstance(unit, Activation) and unit.factor is None and unit.activation != "linear":
            _take_activation(fusion, unit)


def end_gradient_units(fusion: Fusion) -> None:
    """A gradient unit takes on the sum of errors at a fork, and the previous activation."""
    for unit in fusion.ours:
        if isinstance(unit, Add) and not unit.sources:
            _take_sum(fusion, unit)
        elif isinstance(unit, WeightedGradient | GDAdd | GDActivation):
            _take_gate(fusion, unit)


def work_in_place(fusion: Fusion) -> None:
    """Where each value of a result comes from the same place in an Array, it may go there too."""
    for unit in (unit for unit in fusion.ours if unit.fused_plans is None):
        ending = unit.fused_ending
        if isinstance(unit, WeightedGradient):
            error = unit.err_output if unit.fused_error is None else unit.fused_error
            addends = [] if ending is None or ending.addend is None else [ending.addend]
            fusion.may_overwrite(unit.delta, error, besides=addends)
            if ending is not None and ending.addend is not None:
                fusion.may_overwrite(ending.out, ending.addend, besides=[error])
        elif isinstance(unit, WeightedLayer) and ending is not None and ending.addend is not None:
            fusion.may_overwrite(ending.out, ending.addend, besides=[unit.input])
        elif isinstance(unit, GDAdd | GDActivation):
            fusion.may_overwrite(unit.err_input, unit.err_output)
        elif isinstance(unit, Add):
            fusion.may_overwrite(unit.output, unit.inputs[0], besides=unit.inputs[2:])
        elif isinstance(unit, Activation):
            fusion.may_overwrite(unit.output, unit.input)


def _take_sum(fusion: Fusion, add: Add) -> None:
    if len(add.inputs) != 2 or ACTIVATIONS[add.activation].is_late:
        return
    makers = [fusion.maker(term) for term in add.inputs]
    if None in makers or not fusion.held.isdisjoint(add.inputs):
        return
    # The other term must be there when the maker runs.
    turns = [fusion.turn[maker] for maker in makers if maker is not None]
    addend, term = add.inputs if turns[0] < turns[1] else add.inputs[::-1]
    maker = _open_maker(fusion, term, add)
    if maker is not None and turns[0] != turns[1] and _ending_of(maker, term).addend is None:
        if isinstance(maker, GradientUnit):
            add.output.allocate(maker.input.shape, maker.input.dtype)
        fusion.end(maker, Ending(add.output, addend, add.activation))
        fusion.idle(add)


def _take_activation(fusion: Fusion, layer: Activation) -> None:
    maker = _open_maker(fusion, layer.input, layer)
    if maker is not None and not ACTIVATIONS[layer.activation].is_late:
        ending = _ending_of(maker, layer.input)
        fusion.end(maker, replace(ending, out=layer.output, activation=layer.activation))
        fusion.idle(layer)


def _take_gate(fusion: Fusion, unit: WeightedGradient | GDAdd | GDActivation) -> None:
    maker = _open_maker(fusion, unit.err_output, unit)
    if maker is None or unit.activation == "linear" or getattr(unit, "factor", None) is not None:
        return
    gate = getattr(unit, ACTIVATIONS[unit.activation].derived_from)
    if isinstance(unit, WeightedGradient):
        out = fusion.temporary(gate.shape, gate.dtype)
        fusion.set(unit, fused_error=out)
    else:
        out = unit.err_input.allocate(gate.shape, gate.dtype)
        fusion.idle(unit)
    ending = _ending_of(maker, unit.err_output)
    fusion.end(maker, replace(ending, out=out, activation=unit.activation, gate=gate))


def _open_maker(fusion: Fusion, array: Array, reader: Fusable) -> Fusable | None:
    """The maker of what `reader` alone reads, if it can take an ending and has no activation."""
    maker = fusion.maker(array)
    if maker is None or fusion.sole_reader(array) is not reader or not fusion.can_end(maker):
        return None
    if isinstance(maker, Layer) and maker.activation != "linear":
        return None
    return maker if _ending_of(maker, array).activation == "linear" else None


def _ending_of(maker: Fusable, result: Array) -> Ending:
    return maker.fused_ending or Ending(result)
