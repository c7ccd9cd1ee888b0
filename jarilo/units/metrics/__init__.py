"""The metrics that the host works out from a pass's outputs. They are scikit-learn's."""

from jarilo.units.metrics.classes import ClassTally, TagTally
from jarilo.units.metrics.names import Metrics, checked_metrics, described, name_of, names_in
from jarilo.units.metrics.tally import Tally
from jarilo.units.metrics.values import FunctionTally, ValueTally

__all__ = [
    "ClassTally",
    "FunctionTally",
    "Metrics",
    "TagTally",
    "Tally",
    "ValueTally",
    "checked_metrics",
    "described",
    "name_of",
    "names_in",
]
