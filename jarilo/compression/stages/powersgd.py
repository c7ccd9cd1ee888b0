"""powersgd(rank): two thin factors for each matrix, by one power step (Vogels et al., 2019)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.arithmetic import as_floats
from jarilo.compression.params import Params
from jarilo.compression.planning.codec_plan import round_trips
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import AdaptiveStage, StateAggregationMode, Tensors
from jarilo.compression.stage_parts import power_step
from jarilo.compression.stage_parts.places import in_pairs, placed
from jarilo.compression.stage_parts.power_step import Matrix, Tables
from jarilo.compression.stage_parts.sparse import Sparsifier
from jarilo.compression.tree import Tree
from jarilo.compression.wire.outputs import Output, Values
from jarilo.compression.wire.sizes import spans
from jarilo.devices import Array, KernelDevice, Launch, Program, Shape
from jarilo.errors import JariloValueError
from jarilo.random import Purpose, Stream

KEY, FACTOR = "powersgd_values", "factor"

_DEFINES = {"NOISE": power_step.NOISE}
_CPU_TILE_WIDTH = 1024
# Of a factor's squared norm. The product of two keeps about the square of that.
_LEAST_SHARE_OF_FACTORS = 0.2
_TRIALS = 4


class Phase(NamedTuple):
    """After its launches, a caller may replace the flat `summand` by its sum over the senders."""

    launches: list[Launch]
    summand: Array | None


@dataclass(frozen=True)
class PowerSGD(AdaptiveStage):
    """With M a tensor as (its first axis, the rest): P = orthonormal(M R), and then R = M^T P.

    It sends both, and keeps R for the next step. A column of R that is zero is drawn from the seed.
    Vectors, and matrices that would not shrink, are sent as they are.
    """

    name, legend = "powersgd", "PowerSGD"
    examples = ("powersgd(2)",)
    compressible_tensors_keys = (KEY,)
    sees_shape = needs_matrices = contracts_unaided = can_replace = True

    rank: int

    def __post_init__(self) -> None:
        self._keep("rank", validation.integer("rank", self.rank))

    def outputs(self, shape: Shape) -> dict[str, Output]:
        matrix = Matrix.of(shape, self.rank)
        return {KEY: Values(matrix.left_size + matrix.right_size)}

    def error_bound(self, size: int) -> float:
        return 1.0  # It is a projection, but a warm start may miss all of the next matrix.

    def check_training(self, rest: Tree, shapes: Sequence[Shape]) -> None:
        """What follows must leave enough of the factors' product. Feedback cannot make up for it:
        the same factors come again, and the residual only grows.
        """
        advice = f"to send less, lower the rank, or use {self} | eden(2)"
        if sparse := next((x for x in rest.stages() if isinstance(x, Sparsifier)), None):
            raise JariloValueError(
                f"a net does not train with {sparse.name} after {self}, since what it picks of two "
                f"factors can have a product of zero: {advice}"
            )
        matrices = [Matrix.of(shape, self.rank) for shape in shapes]
        size = max((m.left_size + m.right_size for m in matrices if m.rank), default=0)
        if size and (share := _kept_share(rest, size)) < _LEAST_SHARE_OF_FACTORS:
            raise JariloValueError(
                f"a net does not train with {rest} after {self}: it keeps {share:.0%} of factors "
                f"of {size:,} values, and so {share**2:.2%} of their product; {advice}"
            )

    def initial_state(self, shape: Shape = ()) -> Tensors:
        return {FACTOR: np.zeros(self.report_shapes(shape)[FACTOR])}

    @property
    def state_update_aggregation_modes(self) -> Mapping[str, StateAggregationMode]:
        return {FACTOR: StateAggregationMode.SUM}

    def report_shapes(self, shape: Shape) -> Mapping[str, Shape]:
        matrix = Matrix.of(shape, self.rank)
        return {FACTOR: (matrix.rank, matrix.columns)}

    def update_state(self, state: Tensors, reports: Tensors) -> Tensors:
        return {FACTOR: reports[FACTOR]}

    def encode(self, x: NDArray[Any], params: Params) -> tuple[Tensors, Tensors]:
        matrix = Matrix.of(x.shape, self.rank)
        values = as_floats(x).reshape(matrix.rows, matrix.columns)
        if not matrix.rank:
            return {KEY: values.ravel()}, {FACTOR: values[:0]}
        factor = np.zeros((matrix.rank, matrix.columns), values.dtype)
        if np.shape(params.get(FACTOR, ())) == factor.shape:
            factor[...] = params[FACTOR]
        basis = power_step.orthonormal(power_step.guess(factor, params.shared) @ values.T)
        right = power_step.project(basis, values)
        return {KEY: power_step.balanced(basis, right)}, {FACTOR: right}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        shape = self._needed(shape)
        matrix, values = Matrix.of(shape, self.rank), np.ravel(encoded[KEY])
        return (power_step.product(values, matrix) if matrix.rank else values).reshape(shape)

    def plan_phases(self, slot: Slot, source: Segments) -> list[Phase]:
        """Encoding in three parts, on any device. A lone sender runs them one after the other.

        Senders with one seed and step that sum the first two summands all get the factors of the
        sum of their tensors, and the same reports. The first holds every P and the dense tensors,
        and is not finite if any value is not, even in a void message. The second holds every R.
        """
        left = Array.zeros(sum(matrix.left_size for matrix in self._matrices(slot)), slot.dtype)
        plan = self._in_kernels if isinstance(slot.device, KernelDevice) else self._on_numpy
        return list(map(Phase, plan(slot, source, left), [left, slot.reports[FACTOR], None]))

    def plan_encode(self, slot: Slot, source: Segments) -> list[Launch]:
        return [launch for part in self.plan_phases(slot, source) for launch in part.launches]

    def plan_decode(self, slot: Slot, targets: Sequence[Target]) -> list[Launch]:
        program, tables = slot.program("powersgd", _DEFINES), Tables(self._matrices(slot))
        bands, given = tables.bands(), (slot.message, slot.values(KEY).buffer)
        return [
            launch
            for pair in in_pairs(targets)
            for launch in _plan(program, "multiply_factors", tables, bands, *given, *pair)
        ]

    def plan_update(self, slot: Slot) -> list[Launch]:
        program, tables = slot.program("powersgd", _DEFINES), Tables(self._matrices(slot))
        factors = slot.reports[FACTOR], slot.state[FACTOR]
        return _plan(program, "keep_right", tables, tables.columns(), slot.message, *factors)

    def _matrices(self, slot: Slot) -> list[Matrix]:
        return [Matrix.of(shape, self.rank) for shape in slot.shapes]

    def _in_kernels(self, slot: Slot, source: Segments, left: Array) -> list[list[Launch]]:
        program, tables = slot.program("powersgd", _DEFINES), Tables(self._matrices(slot))
        kept, right = slot.state[FACTOR], slot.reports[FACTOR]
        x, sent = placed(source), slot.values(KEY).buffer
        columns, sums = tables.columns(), Array.zeros(tables.sums_size, slot.dtype)
        slabs = tables.slabs(_CPU_TILE_WIDTH if program.lanes == 1 else program.lanes)

        def plan(kernel: str, work: Array, *arguments: Any) -> list[Launch]:
            return _plan(program, kernel, tables, work, *arguments)

        return [
            [
                *plan("guess_right", columns, slot.message, slot.first_block, kept, right),
                *plan("times_right", tables.bands(), *x, right, left),
            ],
            [
                program.plan("orthonormalize", tables.matrices, left, groups=len(slot.shapes)),
                *plan("times_left", slabs, *x, left, sums, sent),
                *plan("add_slabs", columns, sums, right),
            ],
            plan("balance", columns, left, right, sent),
        ]

    def _on_numpy(self, slot: Slot, source: Segments, left: Array) -> list[list[Launch]]:
        matrices, right = self._matrices(slot), slot.reports[FACTOR]
        factored = [index for index, matrix in enumerate(matrices) if matrix.rank]
        lefts, rights = (
            spans([m.left_size for m in matrices]),
            spans([m.right_size for m in matrices]),
        )

        def factor(flat: Array, places: list[slice], index: int) -> NDArray[Any]:
            return flat.mem[places[index]].reshape(matrices[index].rank, -1)

        def find_left() -> None:
            for index, x in enumerate(source.parts()):
                if matrices[index].rank:
                    stream = slot.params(index, {}).shared
                    guess = power_step.guess(factor(slot.state[FACTOR], rights, index), stream)
                    x = (guess @ x.reshape(matrices[index].rows, -1).T).ravel()
                left.mem[lefts[index]] = x

        def find_right() -> None:
            parts = source.parts()
            for index in factored:
                basis, x = factor(left, lefts, index), parts[index]
                basis[...] = power_step.orthonormal(basis)
                right.mem[rights[index]] = power_step.project(
                    basis, x.reshape(len(basis.T), -1)
                ).flat

        def send() -> None:
            for index, sent in enumerate(slot.values(KEY).tensors):
                sent.mem[:] = (
                    power_step.balanced(factor(left, lefts, index), factor(right, rights, index))
                    if matrices[index].rank
                    else left.mem[lefts[index]]
                )

        return [[np.errstate(all="ignore")(part)] for part in (find_left, find_right, send)]


def _plan(program: Program, kernel: str, tables: Tables, work: Array, *rest: Any) -> list[Launch]:
    """A launch with a group for each row of `work`, if there are any."""
    groups = work.shape[0]
    return [program.plan(kernel, tables.matrices, work, *rest, groups=groups)] if groups else []


def _kept_share(tree: Tree, size: int) -> float:
    """Of the squared norm of normal values, in the trials that send any. It is measured, since a
    stage's bound is for the worst input, and a user's stage need have none.
    """
    x = Stream(0, Purpose.CODEC).normal(_TRIALS * size).astype(np.float32).reshape(_TRIALS, size)
    pairs = zip(x, round_trips(tree, x, 1).astype(np.float64), strict=True)
    shares = [(given @ y) ** 2 / (given @ given) / (y @ y) for given, y in pairs if y.any()]
    return float(np.mean(shares)) if shares else 1.0
