"""Link: how an output of a net from elsewhere is read."""

from typing import Any, NamedTuple

import numpy as np

from jarilo import validation
from jarilo.devices import Shape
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
    An output that `is_flat` had the shape (batch,), which no layer makes.
    """

    function: str = "identity"
    class_axis: int = -1
    is_flat: bool = False

    @classmethod
    def restored(cls, function: Any, class_axis: Any, is_flat: Any) -> "Link":
        return cls(
            validation.choice("a saved link", function, _LOSSES),
            validation.integer("a saved class axis", class_axis, least=-1),
            validation.switch("a saved link's flatness", is_flat),
        )

    def loss(self) -> Evaluator | None:
        """The one that applies the function itself."""
        return None if (kind := _LOSSES[self.function]) is None else kind()

    def drops_axis(self, sample_shape: Shape) -> bool:
        """Of a prediction, which has two values once it has been trained on two classes."""
        return self.is_flat and sample_shape == (1,)

    def predictions(self, outputs: Values) -> Values:
        if self.function in ("identity", "sigmoid"):
            return outputs if self.function == "identity" else ACTIVATIONS["sigmoid"].apply(outputs)
        logs = log_softmax(outputs, self.class_axis)
        return np.exp(logs) if self.function == "softmax" else logs
