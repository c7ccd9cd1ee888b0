"""BatchNorm shares its passes with its neighbours, and by its running moments it makes none."""

from functools import partial
from typing import Literal

from jarilo.devices import KernelDevice, Launch
from jarilo.model.fusion.wiring import Fusion
from jarilo.units import All2All, BatchNorm, Conv, GDBatchNorm
from jarilo.units.layers import batch_norm_passes as passes


def fuse_batch_norms(fusion: Fusion) -> None:
    """By now a BatchNorm has taken on the Add or the Activation that follows it."""
    norms = [unit for unit in fusion.ours if isinstance(unit, BatchNorm)]
    folded_in_training = [norm for norm in norms if _fold(fusion, norm) == "always"]
    apart = [norm for norm in norms if norm not in folded_in_training]
    for norm in apart:
        _pair(fusion, norm, apart)
    for unit in fusion.ours:
        if isinstance(unit, GDBatchNorm):
            # Writing where it has just read spares the CPU fetching the memory that it writes.
            fusion.may_overwrite(unit.err_input, unit.err_output if unit.frozen else unit.input)


def _fold(fusion: Fusion, norm: BatchNorm) -> str | None:
    """Have it make the product before it, whenever it uses its running moments. Say when."""
    layer = fusion.maker(norm.input)
    if not (
        isinstance(layer, Conv | All2All)
        and layer.activation == "linear"
        and layer.bias_size() == norm.scale.size
        and fusion.is_untouched(layer)
        and fusion.readers(norm.input) == [norm]
        and norm.input not in fusion.held
    ):
        return None

    def plan(device: KernelDevice) -> list[Launch]:
        return passes.folded(device, norm, layer.product())

    when: Literal["always", "evaluation"] = "always" if norm.frozen else "evaluation"
    fusion.idle(layer, when=when)
    fusion.replace(norm, plan, when=when)
    return when


def _pair(fusion: Fusion, norm: BatchNorm, norms: list[BatchNorm]) -> None:
    """Where both terms of a sum end in a BatchNorm, the later one does the work of both."""
    addend = passes.ending_of(norm).addend
    for partner in norms:
        if (
            partner.output is addend
            and partner.activation == "linear"
            and partner.fused_ending is None
            and len(fusion.readers(addend)) == 1
            and addend not in fusion.held
        ):
            plan = partial(passes.forward, norm=norm, measured=not norm.frozen, partner=partner)
            fusion.idle(partner, when="training")
            fusion.replace(norm, plan, when="training")
