"""Units that change gradients in place, on their way to the update."""

import math
from collections.abc import Sequence

import numpy as np

from jarilo import validation
from jarilo.devices import Array, Launch, Program
from jarilo.devices.chunks import ChunkTable
from jarilo.errors import GraphError
from jarilo.graph import AcceleratedUnit, Bool, Workflow
from jarilo.storage import State
from jarilo.units.updates import tensors
from jarilo.units.updates.state import allocated


class _GradientPass(AcceleratedUnit):
    """`gradients` is a list of Arrays as an update takes it: packed or separate, float16 too."""

    view_group = "TRAINER"
    result_attrs = ("gradients",)
    gradients: Sequence[Array]

    def __init__(self, workflow: Workflow | None, *, name: str | None = None) -> None:
        super().__init__(workflow, name=name)
        self.demand("gradients")

    def prepare(self) -> None:
        self._dtype = tensors.check_lists(gradients=self.gradients)

    def _build(self, like: Array) -> Program:
        defines = {"HALF": like.dtype == np.float16}
        return Program(self.kernel_device, "gradients", defines, self._dtype)

    def _over(self, chunks: ChunkTable, kernel: str, *extra: Array | float) -> list[Launch]:
        return [
            self._build(batch.buffers[0]).plan(
                kernel, batch.chunks, *batch.buffers, *extra, groups=batch.groups
            )
            for batch in chunks.batches
        ]


class GradientAccumulator(_GradientPass):
    """Sums the gradients of a step's minibatches. Run it after each of them.

    When `step_ended` is true, the sums replace the gradients and the next step begins. The sums
    are plain, since evaluators divide by the sample count of the whole step.
    """

    learns_each = "minibatch"
    step_ended: Bool | bool

    def __init__(self, workflow: Workflow | None, *, name: str | None = None) -> None:
        super().__init__(workflow, name=name)
        self.demand("step_ended")
        self._is_within_step = False

    def prepare(self) -> None:
        super().prepare()
        self._totals = allocated([x.shape for x in self.gradients], self._dtype, ())
        self._is_within_step = False

    def run(self) -> None:
        super().run()
        self._is_within_step = not self.step_ended

    def numpy_run(self) -> None:
        with np.errstate(all="ignore"):  # The update reports a sum that is not finite.
            for gradient, total in zip(self.gradients, self._totals, strict=True):
                total.mem[...] += gradient.mem
                if self.step_ended:
                    gradient.mem[...] = total.mem
                    total.mem[...] = 0

    def kernel_init(self) -> None:
        chunks = tensors.chunk_table(self.kernel_device, self.gradients, self._totals)
        self._adding, self._ending = (self._over(chunks, "accumulate", end) for end in (0, 1))

    def kernel_run(self) -> None:
        for launch in self._ending if self.step_ended else self._adding:
            launch()

    def state(self) -> State:
        if self._is_within_step:
            raise GraphError(f"{self.label} is in the middle of a step: save between two")
        return {}


class GradientClipper(_GradientPass):
    """Scales all gradients by one factor, so that their joint length is at most `max_norm`.

    If any value is not finite, nothing is changed, and so the update finds it.
    """

    compiled_in = ("max_norm",)

    def __init__(
        self, workflow: Workflow | None, *, max_norm: float, name: str | None = None
    ) -> None:
        super().__init__(workflow, name=name)
        self.max_norm = validation.number("max_norm", max_norm, above=0)
        self._norm = Array(np.array([1.0, 0.0]))

    @property
    def norm(self) -> float:
        """The joint length in the last run, before clipping. This waits for the device."""
        scale, root = self._norm.numpy().tolist()
        return float(root / scale)

    def prepare(self) -> None:
        super().prepare()
        limits = np.finfo(self._dtype)
        least, most = float(limits.smallest_normal), float(limits.max)
        validation.number("max_norm", self.max_norm, least=least, most=most)
        # The length is root / scale: two factors, since one might not fit the type.
        self._norm = Array(np.array([1, 0], self._dtype))

    def numpy_run(self) -> None:
        gradients, limits = [array.mem for array in self.gradients], np.finfo(self._dtype)
        peak = max(float(np.abs(values).max(initial=0)) for values in gradients)
        scale = 1 / min(max(peak, 16 * float(limits.smallest_normal)), float(limits.max) / 16)
        with np.errstate(all="ignore"):
            scaled = [np.multiply(values, scale, dtype=np.float64) for values in gradients]
            root = math.sqrt(sum(np.square(values).sum() for values in scaled))
        self._norm.assign([scale, root])
        if self.max_norm * scale < root < math.inf:
            for gradient, values in zip(gradients, scaled, strict=True):
                gradient[...] = values * (self.max_norm / root)

    def kernel_init(self) -> None:
        chunks = tensors.chunk_table(self.kernel_device, self.gradients)
        measures = [Array.zeros(chunks.chunk_count, self._dtype) for _ in range(2)]
        arguments = *measures, self._norm, chunks.chunk_count
        self.launches = [
            *self._over(chunks, "measure", *measures),
            self._build(self.gradients[0]).plan("join_lengths", *arguments, groups=1),
            *self._over(chunks, "clip", self._norm, self.max_norm),
        ]
