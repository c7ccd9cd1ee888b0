"""Replicas: keeps the ranks' copies of a model alike."""

import logging

import numpy as np

from jarilo.cluster import Group
from jarilo.cluster.values import checksum
from jarilo.cluster.watch import named
from jarilo.devices import Array
from jarilo.model import weights
from jarilo.storage import State, nest
from jarilo.units import GradientCompressor, Layer, Snapshotter
from jarilo.units.updates import Update
from jarilo.workflows.loop.training_graph import TrainingGraph
from jarilo.workflows.workers import agreement, rank_states

logger = logging.getLogger("jarilo")


class Replicas:
    """All ranks apply the same gradient, so like devices stay equal bit for bit, and unlike ones
    drift by their rounding. Running statistics differ anyway: each rank sees its own samples.
    """

    def __init__(self, workflow: TrainingGraph, group: Group) -> None:
        self._workflow, self._group = workflow, group

    def start(self, *, is_resumed: bool) -> None:
        """Call it after `initialize`. From then on, the workflow's own units call the rest."""
        workflow = self._workflow
        arrays = workflow.weights()
        shapes = {f"the shape of {name}": array.shape for name, array in arrays.items()}
        agreement.check_agreed(self._group, shapes)
        if not is_resumed:
            self._repair(arrays, "At the start")
        workflow.decision.before_evaluation = self._end_pass
        for snapshotter in workflow.units_of(Snapshotter):
            snapshotter.collect = self._collect

    def _end_pass(self) -> None:
        self._average_statistics()
        workflow = self._workflow
        shared = workflow.parameters()
        for update in workflow.units_of(Update):
            arrays = {name: x for name, x in update.state().items() if isinstance(x, Array)}
            shared |= nest(rank_states.path(update), arrays)
        for compressor in workflow.units_of(GradientCompressor):
            shared |= nest(rank_states.path(compressor), compressor.shared_arrays())
        self._repair(shared, f"After step {workflow.loader.step}")

    def _collect(self) -> State:
        """Statistics are not averaged for this, so that saving has no effect on the run."""
        self._workflow.check_weights(self._group)
        return rank_states.collect(self._group, self._workflow.state())

    def _repair(self, arrays: dict[str, Array], when: str) -> None:
        """Only the Arrays that differ somewhere cross the network."""
        group = self._group
        sums = np.array(group.share([checksum(array.numpy()) for array in arrays.values()]))
        differs = sums != sums[0]
        drifted = [name for name, flags in zip(arrays, differs.T, strict=True) if flags.any()]
        if not drifted:
            return
        firsts = group.broadcast([arrays[name].numpy() for name in drifted])
        for name, values in zip(drifted, firsts, strict=True):
            arrays[name].assign(values)
        if group.rank == 0:
            ranks = named(np.flatnonzero(differs.any(1)).tolist())
            logger.info("%s, %s differed from rank 0, and took its state.", when, ranks)

    def _average_statistics(self) -> None:
        """A rank counts by its share of a batch, which may be none."""
        learning = (layer for layer in self._workflow.units_of(Layer) if not layer.frozen)
        arrays = list(weights.statistics(learning).values())
        if not arrays:
            return
        loader, group = self._workflow.loader, self._group
        batch = min(loader.batch_size, loader.class_lengths["train"])
        first, end = (-(-batch * rank // group.size) for rank in (group.rank, group.rank + 1))
        means = np.concatenate([array.numpy().ravel() for array in arrays], dtype=np.float64)
        means *= end - first
        group.allreduce(means).wait()
        parts = np.split(means / batch, np.cumsum([array.size for array in arrays])[:-1])
        for array, part in zip(arrays, parts, strict=True):
            array.assign(part.reshape(array.shape).astype(array.dtype))
