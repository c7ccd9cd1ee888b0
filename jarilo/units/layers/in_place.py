"""InPlaceUpdate: the optimizer that a Veles gradient unit carries inside itself."""

from collections.abc import Sequence

from jarilo import validation
from jarilo.devices import Device
from jarilo.graph import Unit
from jarilo.units.layers.layer import array_in
from jarilo.units.updates import SGDUpdate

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
