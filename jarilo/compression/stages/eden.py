"""eden(bits): a random rotation, then the best codebook for a normal (Vargaftik et al., 2022)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.arithmetic import as_floats, norms, ratio, saturated, unit_scales
from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Stage, Tensors
from jarilo.compression.stage_parts import walsh
from jarilo.compression.stage_parts.lloyd_max import normal_codebook
from jarilo.compression.stage_parts.places import in_pairs, placed
from jarilo.compression.stage_parts.walsh import PAGE
from jarilo.compression.wire.outputs import Codes, Output, Values
from jarilo.devices import Array, Launch, Shape
from jarilo.devices.chunks import chunks_of

# One round of signs and butterflies leaves sparse input far from normal, and the result biased:
# at 1 bit, (2, 1, 0, 0, ...) would always decode to (2.5, 0, 0, 0, ...).
ROUNDS = 3
LEAST_BLOCK = 32  # Shorter blocks have too few rotations to be unbiased.

# Kernels find a code from a grid over [-REACH, REACH], whose cells hold at most one edge each.
_REACH, _CELLS_PER_UNIT = 5, 128
_DEFINES = {"ROUNDS": ROUNDS, "REACH": _REACH, "CELLS_PER_UNIT": _CELLS_PER_UNIT}


@dataclass(frozen=True)
class Eden(Stage):
    """Each block of 4,096 values has its own scale. The last is padded to a power of two.

    The scale is the one that leaves no bias, or under error feedback the one of least error.
    The lack of bias is proved for a uniformly random rotation, for which this one stands in, and
    omega is the limit of the error for long blocks. Neither is proved for this rotation.
    """

    name, legend = "eden", "EDEN"
    examples = ("eden(1)",)
    contracts_unaided = can_replace = True
    is_biased = False

    bits: int

    def __post_init__(self) -> None:
        self._keep("bits", validation.integer("bits", self.bits, most=8))

    def outputs(self, shape: Shape) -> dict[str, Output]:
        size = math.prod(shape)
        return {"scales": Values(-(-size // PAGE)), "codes": Codes(_padded(size), self.bits)}

    def error_bound(self, size: int) -> float:
        error = normal_codebook(self.bits).error
        return error / (1 - error)

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        values = walsh.padded(as_floats(x).reshape(1, -1), _padded(x.size))[0]
        centroids, edges = (part.astype(values.dtype) for part in normal_codebook(self.bits)[:2])
        scales, codes = [values[:0]], [np.zeros(0, np.intp)]
        for blocks, signs in _blocks(values, params):
            units, length = unit_scales(blocks), blocks.shape[1]
            y = blocks * units
            spreads = norms(y) / math.sqrt(length)
            for index in range(ROUNDS):
                y = walsh.butterflies(y * signs[:, index])
            y *= ratio(length ** (-ROUNDS / 2), spreads)
            nearest = np.searchsorted(edges, y, side="right")
            q = centroids[nearest]
            cross = (y * q).sum(axis=1, keepdims=True)
            gains = cross / norms(q) ** 2 if params.contracts else ratio(length, cross)
            scales.append(saturated(gains * spreads, 1 / units).ravel())
            codes.append(nearest.ravel())
        return {
            "scales": np.concatenate(scales),
            "codes": np.concatenate(codes, dtype=values.dtype),
        }

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        shape = self._needed(shape)
        scales = as_floats(encoded["scales"]).reshape(-1, 1)
        centroids = normal_codebook(self.bits).centroids.astype(scales.dtype)
        values = centroids[np.ravel(encoded["codes"]).astype(np.intp)]
        for blocks, signs in _blocks(values, params):
            y, own, scales = blocks, scales[: len(blocks)], scales[len(blocks) :]
            for index in reversed(range(ROUNDS)):
                y = walsh.butterflies(y) * signs[:, index]
            blocks[...] = saturated(y * blocks.shape[1] ** (-ROUNDS / 2), own) + own * 0
        return values[: math.prod(shape)].reshape(shape)

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        edges = normal_codebook(self.bits).edges
        # The grid starts a little low, in case rounding puts a value in the cell above its own.
        grid = np.arange(2 * _REACH * _CELLS_PER_UNIT + 1) / _CELLS_PER_UNIT - _REACH - 1e-3
        lowest_codes = Array(np.searchsorted(edges, grid).astype(slot.dtype))
        upper_edges = Array(np.append(edges, 2 * _REACH).astype(slot.dtype))
        search = lowest_codes, upper_edges, slot.contracts
        return [self._plan(slot, "eden_encode", *search, *placed(source))]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        return [self._plan(slot, "eden_decode", *pair) for pair in in_pairs(targets)]

    def _plan(self, slot: Slot, kernel: str, *arguments: Any) -> Launch:
        rows = [
            (segment, start, _padded(count), count)
            for segment, size in enumerate(slot.sizes)
            for start, count in chunks_of(size, PAGE)
        ]
        blocks = slot.message, slot.first_block, Array(np.array(rows, np.int32))
        centroids = Array(normal_codebook(self.bits).centroids.astype(slot.dtype))
        outputs = slot.values("scales").buffer, *slot.codes("codes"), self.bits, centroids
        program = slot.program("eden", _DEFINES)
        return program.plan(kernel, *blocks, *outputs, *arguments, groups=len(rows))


def _padded(size: int) -> int:
    rest = size % PAGE
    return size - rest + (rest and max(walsh.power_of_two(rest), LEAST_BLOCK))


def _blocks(values: NDArray[Any], params: Params) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Views of the whole blocks and then of a shorter one, with signs by block, round and value."""
    whole, rest = divmod(values.size, PAGE)
    signs = walsh.draw_signs(params.own, (whole + bool(rest)) * ROUNDS * PAGE)
    signs = signs.reshape(-1, ROUNDS, PAGE)
    if whole:
        yield values[: whole * PAGE].reshape(whole, PAGE), signs[:whole]
    if rest:
        yield values[whole * PAGE :].reshape(1, rest), signs[whole:, :, :rest]
