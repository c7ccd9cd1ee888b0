"""The losses, where the backward pass starts."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.cluster import Group
from jarilo.devices import Array
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.graph import AcceleratedUnit, Workflow
from jarilo.graph.unit import arrays_in
from jarilo.ops.activations import ACTIVATIONS
from jarilo.storage import State

_MAX_LANES = 64


class Evaluator(AcceleratedUnit):
    """Makes `err_output`, the gradient of the loss with respect to `output`, and keeps score.

    Averaging over the minibatch happens here alone, unless `mean` is off; gradient units sum.
    `valid_rows` is None, or an int32 Array with the number of rows in use. The others get no error.
    `global_rows` is the same for all ranks together. If it is set, the mean is over that many
    rows, so that the sum of the ranks' gradients is that of the whole minibatch.
    """

    view_group = "EVALUATOR"
    compiled_in: ClassVar[tuple[str, ...]] = ("mean", "valid_rows", "global_rows", "err_output")
    result_attrs = ("err_output", "totals")
    numpy_helpers = ("_judge",)
    metric: ClassVar[str]
    output: Array

    def __init__(
        self, workflow: Workflow | None, *, mean: bool = True, name: str | None = None
    ) -> None:
        super().__init__(workflow, name=name)
        self.mean = validation.switch("mean", mean)
        self.valid_rows: Array | None = None
        self.global_rows: Array | None = None
        self.err_output = Array()
        # For each row: its losses, its shares of the minibatches' mean losses, and its errors.
        self.totals = Array()
        self.demand("output")

    def empty_inputs(self) -> list[str]:
        return super().empty_inputs() + [
            name
            for name in ("valid_rows", "global_rows", "target_units")
            if not all(arrays_in(getattr(self, name, None)))
        ]

    def prepare(self) -> None:
        validation.switch("mean", self.mean)
        if hasattr(self, "batch_size"):
            raise GraphError("it does not read Veles' batch_size: link valid_rows instead")
        output = self.require_array("output")
        dtype = validation.real_dtype("output", output.dtype)
        if not output.shape or not output.size:
            raise JariloValueError(f"output has shape {output.shape}, and so no samples")
        self._rows, self._width = output.shape[0], output.size // output.shape[0]
        self.err_output.allocate(output.shape, dtype)
        self.totals.allocate((self._rows, 3), dtype)
        self._valid_rows = self._row_count("valid_rows", Array(np.array([self._rows], np.int32)))
        self._global_rows = self._row_count("global_rows", self._valid_rows)

    def scores(
        self, samples: int, minibatches: int | None = None, group: Group | None = None
    ) -> dict[str, float]:
        """The loss and the metric since `reset`. This waits for the device.

        `samples` is how many rows have been in use. The loss is the mean over those, or over the
        `minibatches` if they are given. With a `group`, all are of its ranks together.
        """
        with self.blamed():
            if not self.totals:
                raise GraphError("it has no scores before it is initialized")
            validation.integer("samples", samples)
            if minibatches is not None:
                validation.integer("minibatches", minibatches)
        sums = self.totals.numpy().sum(0, dtype=np.float64)
        if group is not None:
            group.allreduce(sums).wait()
        loss, shares, errors = sums.tolist()
        loss = loss / samples if minibatches is None else shares / minibatches
        return {"loss": loss, self.metric: self._metric(errors, samples)}

    def reset(self) -> None:
        if self.totals:
            self.totals.assign(0)

    def state(self) -> State:
        return {"totals": self.totals}

    def _check_target(self) -> None:
        target, output = self.require_array("target", like=self.output), self.output
        if not _same_samples(target, output):
            raise JariloValueError(f"target has shape {target.shape}, but output {output.shape}")

    def _row_count(self, name: str, default: Array) -> Array:
        count = default if getattr(self, name) is None else self.require_array(name)
        if count.size != 1 or count.dtype != np.int32:
            raise JariloTypeError(f"{name} must hold one int32, but is {count}")
        return count

    def _metric(self, errors: float, samples: int) -> float:
        raise NotImplementedError

    def _judge(self, output: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """For the rows in use: the gradient, the loss and the error of each."""
        raise NotImplementedError

    def numpy_run(self) -> None:
        size, everyone = max(self._valid_rows.mem.item(), 0), self._global_rows.mem.item()
        err_output = self.err_output.mem.reshape(self._rows, -1)
        err_output[size:] = 0
        if size:
            gradient, loss, error = self._judge(self.output.mem.reshape(self._rows, -1)[:size])
            err_output[:size] = gradient / (everyone if self.mean else 1)
            self.totals.mem[:size] += np.stack([loss, loss / everyone, error], axis=1)

    def _plan(self, kernel: str, *operands: Array | float | None) -> None:
        self.sources_ = {"evaluators": {}}
        program = self.build_program(dtype=self.output.dtype, lanes=_MAX_LANES)
        counts = self._valid_rows, self._global_rows
        results = *counts, self.err_output, self.totals, self._width, self.mean
        self.launches = [program.plan(kernel, self.output, *operands, *results, groups=self._rows)]


class CrossEntropy(Evaluator):
    """`output` holds logits. `label_smoothing` is the share of a target that is spread evenly."""

    metric = "accuracy"
    compiled_in = (*Evaluator.compiled_in, "label_smoothing")

    def __init__(
        self, workflow: Workflow | None, *, label_smoothing: float = 0.0, **settings: Any
    ) -> None:
        super().__init__(workflow, **settings)
        self.label_smoothing = checked_smoothing(label_smoothing)

    def prepare(self) -> None:
        super().prepare()
        checked_smoothing(self.label_smoothing)

    def _check_labels(self) -> None:
        labels = self.require_array("labels")
        if labels.dtype != np.int32:
            raise JariloTypeError(f"labels must hold int32, not {labels.dtype}")
        if labels.shape != (self._rows,):
            raise JariloValueError(f"labels must have shape {(self._rows,)}, not {labels.shape}")

    def _metric(self, errors: float, samples: int) -> float:
        hits = samples - errors  # With one answer a sample, only the division rounds.
        return hits / samples


class EvaluatorSoftmax(CrossEntropy):
    """Cross-entropy of the softmax of `output` against int32 `labels`.

    A row whose label is none of the classes, such as -1, has no loss or gradient, and is a miss.
    """

    labels: Array

    def __init__(self, workflow: Workflow | None, **settings: Any) -> None:
        super().__init__(workflow, **settings)
        self.demand("labels")

    def prepare(self) -> None:
        super().prepare()
        self._check_labels()

    def _judge(self, output: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        labels = self.labels.mem[: len(output)]
        is_label = np.arange(self._width) == labels[:, np.newaxis]
        counts = is_label.any(1, keepdims=True)
        logs, smoothing = log_softmax(output), self.label_smoothing
        goal = (counts * (is_label * (1 - smoothing) + smoothing / self._width)).astype(logs.dtype)
        gradient = np.where(counts, np.exp(logs) - goal, 0)
        wrong = (output.argmax(1) != labels) | np.isnan(output).any(1)
        return gradient, -(goal * np.where(goal > 0, logs, 0)).sum(1), wrong

    def kernel_init(self) -> None:
        self._plan("softmax_loss", self.labels, self.label_smoothing)


class EvaluatorBCE(CrossEntropy):
    """Binary cross-entropy of the sigmoid of each value of `output`, summed over a sample.

    Set either `target`, with a value from 0 to 1 for each output, or int32 `labels`, 0 or 1 for a
    single output. The accuracy is the share of outputs on their target's side of one half.
    """

    def __init__(self, workflow: Workflow | None, **settings: Any) -> None:
        super().__init__(workflow, **settings)
        self.target: Array | None = None
        self.labels: Array | None = None

    def check_demands(self) -> None:
        given = [name for name in ("target", "labels") if getattr(self, name) is not None]
        if len(given) != 1:
            raise GraphError("either target or labels must be set or linked, and not both")
        self.undemand("target", "labels")
        self.demand(*given)
        super().check_demands()

    def prepare(self) -> None:
        super().prepare()
        if self.labels is None:
            self._check_target()
            return
        self._check_labels()
        if self._width != 1:
            raise JariloValueError(f"labels serve one output, not {self._width}: set target")

    def _judge(self, output: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        given = self.require_array("target" if self.labels is None else "labels")
        target = given.mem.reshape(self._rows, -1)[: len(output)].astype(output.dtype)
        counts = (target == 0) | (target == 1) | (self.labels is None)
        goal = target * (1 - self.label_smoothing) + self.label_smoothing / 2
        loss = np.maximum(output, 0) - output * goal + np.log1p(np.exp(-np.abs(output)))
        right = counts & np.where(target > 0.5, output > 0, output <= 0)
        gradient = np.where(counts, ACTIVATIONS["sigmoid"].apply(output) - goal, 0)
        return gradient, loss.sum(1, where=counts), (~right).mean(1)

    def kernel_init(self) -> None:
        self._plan("binary_loss", self.target, self.labels, self.label_smoothing)


class EvaluatorMSE(Evaluator):
    """Half the sum of a sample's squared differences from `target`.

    The RMSE is over all values. `target_units`, if set, scales each value's difference for it.
    """

    metric = "rmse"
    compiled_in = (*Evaluator.compiled_in, "target_units")
    target: Array

    def __init__(self, workflow: Workflow | None, **settings: Any) -> None:
        super().__init__(workflow, **settings)
        self.target_units: Array | None = None
        self.demand("target")

    def prepare(self) -> None:
        super().prepare()
        self._check_target()
        output = self.output
        self._units = Array(np.ones(self._width, output.dtype))
        if self.target_units is not None:
            self._units = self.require_array("target_units", like=output)
            if self._units.size != self._width:
                raise JariloValueError(f"target_units must have {self._width} values")

    def _metric(self, errors: float, samples: int) -> float:
        return math.sqrt(errors / samples)

    def _judge(self, output: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        difference = output - self.target.mem.reshape(self._rows, -1)[: len(output)]
        reported = np.square(difference * self._units.mem.ravel()).mean(1)
        return difference, np.square(difference).sum(1) / 2, reported

    def kernel_init(self) -> None:
        self._plan("mse_loss", self.target, self._units)


def _same_samples(first: Array, second: Array) -> bool:
    """A flat sample may stand for an image, but an image with its axes swapped may not."""
    if (first.shape[:1], first.size) != (second.shape[:1], second.size):
        return False
    one, other = ([size for size in array.shape[1:] if size > 1] for array in (first, second))
    return one == other or 1 in (len(one), len(other))


def checked_smoothing(value: Any) -> float:
    return validation.number("label_smoothing", value, least=0, below=1)


def log_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
