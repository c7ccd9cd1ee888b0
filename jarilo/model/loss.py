"""Loss: how a StandardWorkflow judges its outputs, and what those then mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.data.preprocessing import Preprocessing
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.ops.activations import ACTIVATIONS
from jarilo.units import EvaluatorBCE, EvaluatorMSE, EvaluatorSoftmax, FullBatchLoader, Layer
from jarilo.units.losses.evaluator import Evaluator, checked_smoothing, log_softmax

LOSSES = ("auto", "binary_cross_entropy")


@dataclass(frozen=True)
class Loss:
    """With "auto", labels get softmax cross-entropy, and other targets the squared error."""

    name: str = "auto"
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        validation.choice("loss", self.name, LOSSES)
        object.__setattr__(self, "label_smoothing", checked_smoothing(self.label_smoothing))

    @property
    def is_binary(self) -> bool:
        return self.name == "binary_cross_entropy"

    def keywords(self) -> dict[str, Any]:
        """As StandardWorkflow takes them."""
        return {"loss": self.name, "label_smoothing": self.label_smoothing}

    def evaluator(self, workflow: Workflow, loader: FullBatchLoader, last: Layer) -> Evaluator:
        """One that judges the output of `last` by the loader's labels or targets."""
        labelled = loader.encoding.classes is not None
        goal = ("labels", "minibatch_labels") if labelled else ("target", "minibatch_targets")
        evaluator: Evaluator
        if self.is_binary and last.activation == "sigmoid":
            raise JariloValueError(
                f"binary_cross_entropy takes the sigmoid itself: make {last.label} linear"
            )
        if self.is_binary or labelled:
            kind = EvaluatorBCE if self.is_binary else EvaluatorSoftmax
            evaluator = kind(workflow, label_smoothing=self.label_smoothing)
        elif self.label_smoothing:
            raise JariloValueError("label_smoothing needs labels, but these targets are values")
        else:
            evaluator = EvaluatorMSE(workflow).link_attrs(loader, "target_units")
        evaluator.link_attrs(loader, goal, "valid_rows", "global_rows")
        return evaluator.link_from(last).link_attrs(last, "output")

    def predictions(self, outputs: NDArray[Any], encoding: Preprocessing) -> NDArray[Any]:
        """A probability for each class or each binary target, or values in the targets' units."""
        sigmoid = ACTIVATIONS["sigmoid"].apply
        if encoding.target_normalizer is not None:
            return (
                sigmoid(outputs) if self.is_binary else encoding.target_normalizer.invert(outputs)
            )
        logits = outputs.reshape(len(outputs), np.prod(outputs.shape[1:], dtype=int))
        if self.is_binary:
            return sigmoid(np.hstack([-logits, logits]))
        return np.exp(log_softmax(logits))
