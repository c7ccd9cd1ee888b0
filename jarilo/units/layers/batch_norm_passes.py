"""The launches of batch_norm.cl, for a BatchNorm alone or with the layers around it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jarilo.devices import Array, KernelDevice, Launch
from jarilo.ops import Product
from jarilo.ops.activations import ACTIVATIONS
from jarilo.units.layers.columns import Columns
from jarilo.units.layers.fusable import Ending

if TYPE_CHECKING:
    from jarilo.units.layers.batch_norm import BatchNorm, GDBatchNorm

_NO_LINE = None, None, None, None, 0
_NO_MERGE = None, None, None, 0


def forward(
    device: KernelDevice, norm: BatchNorm, *, measured: bool, partner: BatchNorm | None = None
) -> list[Launch]:
    """Normalize by the minibatch's moments if `measured`, and otherwise by the running ones.

    A `partner` is the maker of the ending's addend. Its work is done too, without its output.
    """
    ending = ending_of(norm)
    launches: list[Launch] = []
    addend: tuple[Any, ...] = ending.addend, *_NO_LINE
    if partner is not None:
        addend = partner.input, *_line(partner, not partner.frozen)
        if not partner.frozen:
            theirs = _columns(device, partner, ending.activation)
            launches += [_measure(theirs, partner), _merge(theirs, partner)]
    columns = _columns(device, norm, ending.activation)
    merge: tuple[Any, ...] = _NO_MERGE
    if measured:
        launches.append(_measure(columns, norm))
        if columns.program.lanes == 1:
            merge = columns.sums, norm.running_mean, norm.running_variance, norm.pace
        else:
            launches.append(_merge(columns, norm))
    ends = norm.input, ending.out, ending.activation != "linear"
    arguments = *ends, *merge, *_line(norm, measured), *addend, *_extent(norm)
    return [*launches, columns.by_chunks("normalize_columns", *arguments)]


def folded(device: KernelDevice, norm: BatchNorm, product: Product) -> list[Launch]:
    """Make the linear `product` that is the input of `norm`, and normalize it in its epilogue.

    The weights stay as they are, and each run works out two values for each channel.
    """
    ending, line = ending_of(norm), _line(norm, measured=False)
    columns = _columns(device, norm, ending.activation)
    bias = Array.zeros((2, columns.count), norm.input.dtype)
    scaled = replace(product, epilogue=replace(product.epilogue, bias=bias, scaled=True))
    return [
        columns.by_strips("fold_line", product.epilogue.bias, bias, *line),
        *ending.applied_to(scaled).plan(device),
        *norm.late_steps(),
    ]


def backward(device: KernelDevice, unit: GDBatchNorm, *, measured: bool) -> list[Launch]:
    columns, activated = _columns(device, unit, unit.activation), unit.activation != "linear"
    result = unit.err_input, unit.err_input_alpha, unit.err_input_beta
    line = *_line(unit, measured), *_extent(unit)
    if unit.frozen:
        if not unit.need_err_input:
            return []
        kept = getattr(unit, ACTIVATIONS[unit.activation].derived_from) if activated else None
        return [columns.by_chunks("scale_errors", kept, unit.err_output, *result, *line)]
    sources = unit.input, unit.err_output, unit.slopes or None, activated
    gradients = unit.gradient_scale, unit.gradient_shift
    launches = [columns.by_chunks("sum_errors", *sources, columns.sums, *line)]
    totals_itself = unit.need_err_input and columns.program.lanes == 1
    if not totals_itself:
        launches.append(columns.add_chunks(*gradients))
    if unit.need_err_input:
        sums = columns.sums if totals_itself else None, *gradients, measured
        launches.append(columns.by_chunks("pass_errors", *sources, *sums, *result, *line))
    return launches


def ending_of(norm: BatchNorm) -> Ending:
    return norm.fused_ending or Ending(norm.output, activation=norm.activation)


def _columns(device: KernelDevice, unit: BatchNorm | GDBatchNorm, activation: str) -> Columns:
    # Without an activation any program will do, and a net most likely has that for ReLU.
    built = "relu" if activation == "linear" else activation
    return Columns(device, "batch_norm", {"ACTIVATION": built.upper()}, unit.input)


def _measure(columns: Columns, norm: BatchNorm) -> Launch:
    return columns.by_chunks("measure_chunks", norm.input, columns.sums, *_extent(norm))


def _merge(columns: Columns, norm: BatchNorm) -> Launch:
    running = norm.running_mean, norm.running_variance, norm.pace
    measured = norm.batch_mean, norm.batch_variance
    arguments = columns.sums, *running, *measured, columns.chunks, *_extent(norm)
    return columns.by_strips("merge_chunks", *arguments)


def _line(unit: BatchNorm | GDBatchNorm, measured: bool) -> tuple[Any, ...]:
    return *moments_of(unit, measured), unit.scale, unit.shift, unit.epsilon


def moments_of(unit: BatchNorm | GDBatchNorm, measured: bool) -> tuple[Array, Array]:
    if measured:
        return unit.batch_mean, unit.batch_variance
    return unit.running_mean, unit.running_variance


def _extent(unit: BatchNorm | GDBatchNorm) -> tuple[Array, int, int]:
    """The samples in use, all samples, and the pixels of each."""
    return unit.minibatch.valid_rows, unit.input.shape[0], math.prod(unit.input.shape[1:-1])
