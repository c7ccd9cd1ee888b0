"""InPlaceUpdate: the optimizer that a Veles gradient unit carries inside itself."""

from collections.abc import Sequence

from jarilo import validation
from jarilo.devices import Array, Device
from jarilo.errors import GraphError
from jarilo.graph import Unit
from jarilo.graph.unit import arrays_in
from jarilo.units.compressor import GradientCompressor
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.net_unit import array_in
from jarilo.units.layers.wiring import neighbours, overlap
from jarilo.units.updates import SGDUpdate, Update

SWITCHES = ("apply_gradient", "accumulate_gradient")
FACTORS = ("factor_ortho", "acc_alpha", "acc_beta", "gd_alpha", "gd_beta")
# The settings that the bias has for itself, each with its upper bound.
PER_PART = {"learning_rate": None, "weights_decay": None, "l1_vs_l2": 1, "gradient_moment": 1}


class InPlaceUpdate(SGDUpdate):
    """An SGDUpdate whose tensors and settings are attributes of its `owner`, which runs it."""

    def __init__(self, owner: Unit) -> None:
        super().__init__(None)
        self.owner = owner
        self.link_attrs(owner, *SWITCHES, *FACTORS)
        self.link_attrs(owner, "weights_transposed", "rate_scale", "force_numpy")

    @property
    def is_needed(self) -> bool:
        """As in Veles, the moment and the accumulator advance even if nothing is applied."""
        names = (*SWITCHES, "gradient_moment", "gradient_moment_bias")
        return any(getattr(self.owner, name) for name in names)

    def take_settings(self, parts: Sequence[str]) -> None:
        """Check the owner's settings under its names, and take those of these parameters."""
        for name in SWITCHES:
            validation.switch(name, getattr(self, name))
        for name in FACTORS:
            validation.number(name, getattr(self, name))
        for name, most in PER_PART.items():
            for_bias = name if getattr(self.owner, f"{name}_bias") is None else f"{name}_bias"
            values = {
                part: validation.number(own, getattr(self.owner, own), least=0, most=most)
                for part, own in (("weights", name), ("bias", for_bias))
            }
            setattr(self, name, [values[part] for part in parts])

    def start(self, device: Device, parts: Sequence[str]) -> None:
        """Initialize for these parameters, and show the owner the rule's history."""
        owner = self.owner
        self.name, self.tensor_names = owner.label, parts
        self.weights = [getattr(owner, part) for part in parts]
        self.gradients = [getattr(owner, f"gradient_{part}") for part in parts]
        self.take_settings(parts)
        self.initialize(device)
        for part, moment, total in zip(parts, self.velocities, self.accumulated, strict=True):
            array_in(owner, f"gradient_{part}_with_moment").share(moment)
            array_in(owner, f"accumulated_gradient_{part}").share(total)

    def _is_scheduled(self) -> bool:
        return bool(self.owner.links_from)


def check_sole_writer(unit: GradientUnit) -> None:
    """A unit that changes its own weights must be the only one that has a say in them."""
    weights = {name: getattr(unit, name) for name in unit.trained}
    gradients = {f"gradient_{name}": unit.gradient_of(name) for name in unit.trained}

    def refuse(other: Unit, reason: str, mine: dict[str, Array], theirs: list[Array]) -> None:
        for name in (name for name in mine if any(overlap(mine[name], x) for x in theirs)):
            raise GraphError(
                f"it cannot apply its own gradient, since {other.label} {reason.format(name)}: "
                "pass apply_gradient=False, and leave the weights to an update unit"
            )

    for other in neighbours(unit, Unit):
        if isinstance(other, GradientCompressor):
            if theirs := arrays_in(other.gradients):
                refuse(other, "would come too late to compress its {}", gradients, theirs)
            else:
                reason = "has no gradients yet, and may be meant for this one"
                refuse(other, reason, gradients, list(gradients.values()))
        elif isinstance(other, GradientUnit):
            theirs = arrays_in([getattr(other, name, None) for name in weights])
            refuse(other, "works with the same {}", weights, theirs)
        elif isinstance(other, Update):
            refuse(other, "would change the {} again", weights, arrays_in(other.weights))
