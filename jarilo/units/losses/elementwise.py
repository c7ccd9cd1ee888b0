"""ElementwiseEvaluator: a loss that is given by a formula and its derivative."""

import math
from typing import Any

import numpy as np

from jarilo.data.transforms import Labels, Transform
from jarilo.devices import Array
from jarilo.errors import GraphError, JariloValueError
from jarilo.graph import Workflow
from jarilo.ops.formula import kernel_code
from jarilo.units.loaders.full_batch import FullBatchLoader
from jarilo.units.losses.evaluator import Evaluator, Values
from jarilo.units.metrics import Tally, ValueTally

_VALUES = 4096  # for a group


class ElementwiseEvaluator(Evaluator):
    """A sample's loss is the sum of `formula(y, t)` over its values in `output` and `target`.

    A subclass writes that and its `derivative` by y in numpy calls, which serve kernels too.
    The RMSE is over all values. `target_units`, if set, scales each value's difference for it.
    """

    kind = ""
    takes, link, metric = "values", "identity", "rmse"
    compiled_in = (*Evaluator.compiled_in, "target_units")
    target: Array | None

    def __init__(self, workflow: Workflow | None = None, **settings: Any) -> None:
        super().__init__(workflow, **settings)
        self.target_units: Array | None = None
        self.demand("target")

    def formula(self, y: Values, t: Values) -> Values:
        raise GraphError("it needs a formula(self, y, t)")

    def derivative(self, y: Values, t: Values) -> Values:
        raise GraphError("it needs a derivative(self, y, t)")

    def _terms(self, y: Values, t: Values, unit: Values) -> tuple[Values, Values, Values]:
        """The loss, its derivative, and the error from which the `metric` comes."""
        return self.formula(y, t), self.derivative(y, t), np.square((y - t) * unit)

    def _metric(self, errors: float, targets: float) -> float:
        return math.sqrt(errors / targets)

    @property
    def targets(self) -> Array | None:
        return self.target

    def read_from(self, loader: FullBatchLoader) -> None:
        """A target that is yet to be linked counts as the loader's first."""
        super().read_from(loader)
        if self.target_units is not None or self.link != "identity":
            return
        encoding, name = loader.encoding, self.column_in(loader)
        restores_inputs = encoding.target_normalizer is encoding.input_normalizer
        firsts = None, loader.minibatch_targets, loader.minibatch_data if restores_inputs else None
        if self.target in firsts:
            self.link_attrs(loader, "target_units")
        elif name in loader.target_scales:
            self.target_units = loader.target_scales[name]

    def _check_targets(self) -> None:
        target, output = self.require_array("target", like=self.output), self.output
        if not _same_samples(target, output):
            raise JariloValueError(f"target has shape {target.shape}, but output {output.shape}")

    def _prepare_targets(self) -> tuple[int, int]:
        self._check_targets()
        self._check_reals("target_units", self._width)
        self._units = self.target_units or Array(np.ones(self._width, self.output.dtype))
        # On numpy too, so that a formula which works there works on every backend.
        self._defines = {
            name: kernel_code(lambda *x, place=place: self._terms(*x)[place], "y", "t", "unit")
            for place, name in enumerate(("FORMULA", "DERIVATIVE", "REPORTED"))
        }
        return self._width, _VALUES

    def measure(
        self, outputs: Values, targets: Values, weights: Values | None
    ) -> tuple[Values, Values]:
        y, t = (x.reshape(len(x), -1).astype(outputs.dtype, copy=False) for x in (outputs, targets))
        losses, slopes, errors = np.broadcast_arrays(*self._terms(y, t, self._units.mem.ravel()))
        weights, labelled = (
            self._weights_of(targets, weights).astype(y.dtype),
            self._labelled(targets),
        )
        counted = labelled | self._counts_unlabelled
        losses = (np.where(weights > 0, losses, 0) * weights).sum(1)
        totals = losses, weights.mean(1), np.where(labelled, errors.mean(1), counted), counted
        return np.where(weights > 0, slopes, 0) * weights, np.column_stack(totals)

    def kernel_init(self) -> None:
        given = (self.target, None) if self.targets is self.target else (None, self.targets)
        operands = *given, self._units, self._width, self._value_weights()
        self._plan("elementwise_loss", "elementwise_loss", *operands, defines=self._defines)

    def count_of(self, targets: Values, weights: Values | None) -> Values:
        return self._weights_of(targets, weights).mean(1)

    def predictions(self, outputs: Values, transform: Transform) -> Values:
        assert not isinstance(transform, Labels)
        return transform.invert(outputs)

    def tally(self, transform: Transform) -> Tally:
        return ValueTally(self._units.numpy())

    def _labelled(self, targets: Values) -> Values:
        """Whether each sample has a target."""
        are_labels = targets.dtype == np.int32
        return np.isin(targets.ravel(), (0, 1)) if are_labels else np.full(len(targets), True)

    def _weights_of(self, targets: Values, weights: Values | None) -> Values:
        """For each sample, those of its values."""
        each = self._labelled(targets) * (1.0 if weights is None else weights.ravel())
        if self.class_weights is None:
            return each[:, np.newaxis]
        no, yes = self.class_weights.numpy()
        return each[:, np.newaxis] * ((1 - targets) * no + targets * yes).reshape(len(each), -1)

    def _value_weights(self) -> Array | None:
        """The `class_weights`, which may be for each channel, for each value of a sample."""
        if self.class_weights is None:
            return None
        shape = self.output.shape[1:]
        return Array([np.broadcast_to(x, shape) for x in self.class_weights.numpy()])


def _same_samples(first: Array, second: Array) -> bool:
    """A flat sample may stand for an image, but an image with its axes swapped may not."""
    if (first.shape[:1], first.size) != (second.shape[:1], second.size):
        return False
    one, other = ([size for size in array.shape[1:] if size > 1] for array in (first, second))
    return one == other or 1 in (len(one), len(other))
