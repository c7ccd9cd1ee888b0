"""Link: how an output of a net from elsewhere is read."""

from typing import Any, NamedTuple

import numpy as np

from jarilo import validation
from jarilo.ops.activations import ACTIVATIONS
from jarilo.units.losses import Evaluator, EvaluatorBCE, EvaluatorSoftmax
from jarilo.units.losses.evaluator import Values, log_softmax

_LOSSES: dict[str, type[Evaluator] | None] = {
    "identity": None,
    "sigmoid": EvaluatorBCE,
    "softmax": EvaluatorSoftmax,
    "log_softmax": EvaluatorSoftmax,
}


class Link(NamedTuple):
    """The net ended in this `function`, which is no layer here, since its loss needs the logits.

    Until the output is trained, `predict` applies it. Any classes lie on `class_axis`.
    """

    function: str = "identity"
    class_axis: int = -1

    @classmethod
    def restored(cls, function: Any, class_axis: Any) -> "Link":
        return cls(
            validation.choice("a saved link", function, _LOSSES),
            validation.integer("a saved class axis", class_axis, least=-1),
        )

    def loss(self) -> Evaluator | None:
        """The one that applies the function itself."""
        return None if (kind := _LOSSES[self.function]) is None else kind()

    def predictions(self, outputs: Values) -> Values:
        if self.function in ("identity", "sigmoid"):
            return outputs if self.function == "identity" else ACTIVATIONS["sigmoid"].apply(outputs)
        logs = log_softmax(outputs, self.class_axis)
        return np.exp(logs) if self.function == "softmax" else logs
