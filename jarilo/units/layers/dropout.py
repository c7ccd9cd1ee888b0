"""Dropout, of Srivastava and others (2014)."""

from jarilo import validation
from jarilo.devices import Array, Launch, Program
from jarilo.graph import Workflow
from jarilo.random import Purpose
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer
from jarilo.units.layers.minibatch import Minibatch


class Dropout(Layer):
    """In training, zeroes each value with the probability `ratio` and scales the others up.

    `mask` gets the factors, 0 or 1 / (1 - ratio). They depend on the seed, the step, the layer and
    the sample's place in the global batch. Outside of training, the output is the input.
    """

    compiled_in = (*Layer.compiled_in, "ratio")
    replayable = True

    def __init__(
        self, workflow: Workflow | None, *, ratio: float = 0.5, name: str | None = None
    ) -> None:
        super().__init__(workflow, name=name)
        self.ratio = validation.number("ratio", ratio, least=0, below=1)
        self.mask = Array()

    def prepare(self) -> None:
        super().prepare()
        ratio = validation.number("ratio", self.ratio, least=0, below=1)
        self._threshold, self._gain = int(ratio * 2**32), 1 / (1 - ratio)
        self._rows, self._width = self.input.shape[0], self.input.size // self.input.shape[0]
        self._place = self.place
        self.mask.allocate(self.output.shape, self.output.dtype)

    def numpy_run(self) -> None:
        if not self.minibatch.training:
            self.output.assign(self.input.mem)
            return
        words = self.minibatch.words(Purpose.DROPOUT, self._place, self._rows, self._width)
        self.mask.assign((words >= self._threshold).reshape(self.mask.shape) * self._gain)
        self.output.assign(self.input.mem * self.mask.mem)

    def kernel_init(self) -> None:
        program, minibatch = _program(self), self.minibatch
        stream = minibatch.seed, int(Purpose.DROPOUT), self._place, minibatch.position
        arguments = self.input, self.mask, self.output, self._threshold, self._gain, *stream
        groups = program.groups_for(self.input.size // 4, cost=16)
        self._drop = program.plan("drop", *arguments, self._rows, self._width, groups=groups)
        self._copy = _apply_mask(program, self.input, None, self.output)

    def kernel_run(self) -> None:
        (self._drop if self.minibatch.training else self._copy)()


class GDDropout(GradientUnit, of=Dropout):
    from_forward = (*GradientUnit.from_forward, "mask", "minibatch")
    replayable = True
    mask: Array
    minibatch: Minibatch

    def declare(self) -> None:
        self.demand("input", "err_output", "mask", "minibatch")

    def prepare(self) -> None:
        self.check_err_output(self.require_array("input").shape)
        self.allocate_err_input()

    def numpy_run(self) -> None:
        if self.need_err_input:
            factors = self.mask.mem if self.minibatch.training else 1
            self.blend_err_input(self.err_output.mem * factors)

    def kernel_init(self) -> None:
        if self.need_err_input:
            result = self.err_input, self.err_input_alpha, self.err_input_beta
            self._drop, self._copy = (
                _apply_mask(_program(self), self.err_output, mask, *result)
                for mask in (self.mask, None)
            )

    def kernel_run(self) -> None:
        if self.need_err_input:
            (self._drop if self.minibatch.training else self._copy)()


def _program(unit: Dropout | GDDropout) -> Program:
    return Program(unit.kernel_device, "dropout", dtype=unit.input.dtype)


def _apply_mask(
    program: Program,
    source: Array,
    mask: Array | None,
    to: Array,
    alpha: float = 1,
    beta: float = 0,
) -> Launch:
    arguments = source, mask, to, alpha, beta, to.size
    return program.plan("apply_mask", *arguments, groups=program.groups_for(to.size))
