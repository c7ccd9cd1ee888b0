"""The losses, where the backward pass starts."""

from jarilo.units.losses.binary import EvaluatorBCE
from jarilo.units.losses.cross_entropy import EvaluatorSoftmax
from jarilo.units.losses.elementwise import ElementwiseEvaluator
from jarilo.units.losses.evaluator import LOSSES, Evaluator
from jarilo.units.losses.regression import EvaluatorHuber, EvaluatorMAE, EvaluatorMSE

__all__ = [
    "LOSSES",
    "ElementwiseEvaluator",
    "Evaluator",
    "EvaluatorBCE",
    "EvaluatorHuber",
    "EvaluatorMAE",
    "EvaluatorMSE",
    "EvaluatorSoftmax",
]
