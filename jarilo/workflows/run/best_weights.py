"""BestWeights: what a run with `patience` ends with."""

import copy
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from jarilo.errors import JariloValueError
from jarilo.storage import State, nest, unnest
from jarilo.units import Layer
from jarilo.units.control.callbacks import Record
from jarilo.units.control.snapshotter import on_host
from jarilo.workflows.loop.training_graph import TrainingGraph
from jarilo.workflows.workers import rank_states

logger = logging.getLogger("jarilo")


class BestWeights:
    """A copy on the host of the layers that train, from the record with the least validation loss.

    Snapshots hold it beside the latest weights, from which alone a run can go on. All ranks have
    the same copy, since their statistics are averaged before each validation.
    """

    def __init__(self, workflow: TrainingGraph) -> None:
        self._workflow = workflow
        self.record: Record | None = None
        self._copies: State = {}

    def consider(self, record: Record) -> None:
        """The layers must have the weights that the record is of."""
        if self.record is None or record["validation_loss"] < self.record["validation_loss"]:
            self.record, self._copies = record, copy.deepcopy(on_host(self._layer_states()))

    def put_in_place(self) -> None:
        for path, layer in self._layers().items() if self._copies else ():
            layer.restore(unnest(path, self._copies))

    def state(self) -> State:
        return {} if self.record is None else {"step": self.record["step"], **self._copies}

    def restore(self, state: Mapping[str, Any]) -> None:
        """After the workflow's units. A run that began without `patience` may have no copy."""
        decision = self._workflow.decision
        self.record = next((x for x in decision.history if x["step"] == state.get("step")), None)
        if self.record is not None:
            self._copies = {name: state[name] for name in self._layer_states()}
            if name := _first_unfit(self._copies, on_host(self._layer_states())):
                raise JariloValueError(f"the best {name} is damaged")
        if decision.is_up_to_date:
            self.consider(decision.history[-1])
        if self.record is not decision.best_record and self._workflow.is_reporter:
            logger.warning("The best weights so far were not kept, so only later ones count")

    def _layers(self) -> dict[str, Layer]:
        return {rank_states.path(x): x for x in self._workflow.units_of(Layer) if not x.frozen}

    def _layer_states(self) -> State:
        states = (nest(path, layer.state()) for path, layer in self._layers().items())
        return {name: value for state in states for name, value in state.items()}


def _first_unfit(copies: State, present: State) -> str | None:
    """Found now, since it is only at the end of the run that they are used."""
    for name, like in present.items():
        is_array = isinstance(like, np.ndarray)
        if is_array and not (
            np.shape(copies[name]) == like.shape and np.isfinite(copies[name]).all()
        ):
            return name
    return None
