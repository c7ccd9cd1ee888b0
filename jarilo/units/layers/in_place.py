"""InPlaceUpdate: the optimizer that a Veles gradient unit carries inside itself."""

from collections.abc import Sequence
from functools import partial

from jarilo import validation
from jarilo.devices import Array, Device
from jarilo.errors import GraphError
from jarilo.graph import Unit
from jarilo.graph.unit import arrays_in
from jarilo.units.compressor import GradientCompressor
from jarilo.units.layers.declarations import setting
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.net_unit import NetUnit, array_in
from jarilo.units.layers.wiring import neighbours, overlap
from jarilo.units.updates import SGDUpdate, Update

_SWITCHES = ("apply_gradient", "accumulate_gradient")
_FACTORS = ("factor_ortho", "acc_alpha", "acc_beta", "gd_alpha", "gd_beta")
_PER_PART = ("learning_rate", "weights_decay", "l1_vs_l2", "gradient_moment")
_number = partial(setting, validation.number, live=True)


class UpdateRule(NetUnit):
    """The settings of SGDUpdate. Where one for the bias is None, that of the weights holds."""

    need_gradient_weights: bool = setting(validation.switch, True)
    apply_gradient: bool = setting(validation.switch, True)
    accumulate_gradient: bool = setting(validation.switch, False)
    learning_rate, learning_rate_bias = _number(0.01, least=0), _number(None, least=0)
    weights_decay, weights_decay_bias = _number(0.0, least=0), _number(0.0, least=0)
    l1_vs_l2, l1_vs_l2_bias = (_number(x, least=0, most=1) for x in (0.0, None))
    gradient_moment, gradient_moment_bias = (_number(x, least=0, most=1) for x in (0.0, None))
    factor_ortho, acc_alpha, acc_beta, gd_alpha, gd_beta = map(_number, (0.0, 0.0, 0.0, 0.0, 1.0))


class InPlaceUpdate(SGDUpdate):
    """An SGDUpdate whose tensors and settings are attributes of its `owner`, which runs it."""

    def __init__(self, owner: UpdateRule) -> None:
        super().__init__(None)
        self.owner = owner
        self.link_attrs(owner, *_SWITCHES, *_FACTORS)
        self.link_attrs(owner, "weights_transposed", "rate_scale", "force_numpy")

    @property
    def is_needed(self) -> bool:
        """As in Veles, the moment and the accumulator advance even if nothing is applied."""
        names = (*_SWITCHES, "gradient_moment", "gradient_moment_bias")
        return any(getattr(self.owner, name) for name in names)

    def take_settings(self, parts: Sequence[str]) -> None:
        """Check the owner's settings, and take those of these parameters."""
        self.owner.check_settings()
        for name in _PER_PART:
            usual, own = getattr(self.owner, name), getattr(self.owner, f"{name}_bias")
            setattr(self, name, [own if x == "bias" and own is not None else usual for x in parts])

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
