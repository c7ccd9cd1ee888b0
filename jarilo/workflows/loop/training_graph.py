"""TrainingGraph: wires a training loop anew for each run, from its settings and its data."""

from collections.abc import Mapping
from typing import Any

from jarilo.cluster import Group
from jarilo.data import Dataset
from jarilo.data.preprocessing import Preprocessing
from jarilo.devices import Array
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.graph import Unit, Workflow
from jarilo.model import weights
from jarilo.random import MAX_SEED
from jarilo.units import (
    Decision,
    FullBatchLoader,
    Layer,
    LearningRateAdjust,
    Snapshotter,
)
from jarilo.units.layers.minibatch import Minibatch
from jarilo.units.layers.weighted import WeightedLayer
from jarilo.units.losses.evaluator import Evaluator, EvaluatorMSE
from jarilo.units.updates import Update
from jarilo.workflows.loop import graph_checks
from jarilo.workflows.loop.update_wiring import UpdateWiring
from jarilo.workflows.settings import Settings


class TrainingGraph(Workflow):
    """A subclass wires its units in `create_workflow`, which each `build` calls anew.

    The `link_` methods make the units that the run's `settings` speak of. Weights pass from one
    build's layers to the next one's.
    """

    loader: FullBatchLoader
    decision: Decision

    def __init__(
        self, *, data: Dataset | None = None, name: str | None = None, **defaults: Any
    ) -> None:
        super().__init__(name=name)
        self.data = None if data is None else self._chosen_data(data)
        self.settings = self.defaults = Settings().override(defaults)
        self.encoding: Preprocessing | None = None
        self.group: Group | None = None  # the workers of the latest fit, if there were several
        self._created: list[Unit] = []
        self._carried: weights.Copies = {}  # from one build's layers to the next one's
        self._finished_fits, self._earlier_steps = 0, 0

    def create_workflow(self) -> None:
        raise GraphError(f"{self.label} must define create_workflow, or be a StandardWorkflow")

    def build(self, data: Dataset | None = None, **settings: Any) -> None:
        """Wire the training graph, without a device. `fit` does this itself."""
        self.group = None
        self._wire(self._chosen_data(data), self.defaults.override(settings))

    def parameters(self) -> dict[str, Array]:
        """The Arrays that training changes, such as "Conv.weights". A tied one comes once."""
        return weights.by_name(self.units_of(Layer))

    # The units that the settings speak of

    @property
    def total_steps(self) -> int:
        """By the loader's epochs, since a subclass may have made another loader."""
        settings = self.settings
        assert settings.epochs is not None  # They are `completed` before the graph is wired.
        return settings.steps or settings.epochs * self.loader.steps_per_epoch

    def link_loader(self, *parents: Unit) -> FullBatchLoader:
        settings = self.settings
        self.loader = FullBatchLoader(
            self,
            data=self._data,
            encoding=self.encoding,
            minibatch_size=settings.batch_size,
            accumulate=settings.accumulate,
            dtype=settings.dtype,
            shuffle=settings.shuffle,
            rank=0 if self.group is None else self.group.rank,
            ranks=1 if self.group is None else self.group.size,
            seed=self._run_seed(),
        )
        self.loader.max_steps, self.encoding = self.total_steps, self.loader.encoding
        return self.loader.link_from(*parents)

    def link_schedule(self, *parents: Unit) -> LearningRateAdjust:
        schedule = self.settings.schedule_for(self.total_steps)
        adjust = LearningRateAdjust(self, schedule=schedule, dtype=self.settings.dtype)
        adjust.gate_skip = ~self.loader.step_ended
        return adjust.link_from(*parents)

    def link_update(self, gradients: Mapping[Array, Array], *parents: Unit) -> Update:
        """The schedule and the optimizer, for each parameter's gradient. Before them come the
        accumulator, the clipper and the compressor, if the settings ask for them.
        """
        wiring = UpdateWiring(self, self.settings, self.loader, self.group, self._run_seed())
        adjust = self.link_schedule(*wiring.link_gradient_units(list(gradients.values()), parents))
        return wiring.link_optimizer(gradients, self.parameters(), adjust)

    def link_decision(self, evaluator: Evaluator, *parents: Unit) -> Decision:
        """It also gives the evaluator the loader's counts of rows and `target_units`, if unset."""
        self.decision = Decision(
            self, self.loader, evaluator, fail_iterations=self.settings.patience, group=self.group
        )
        for name in ("valid_rows", "global_rows"):
            if getattr(evaluator, name) is None:
                evaluator.link_attrs(self.loader, name)
        lacks_units = isinstance(evaluator, EvaluatorMSE) and evaluator.target_units is None
        if lacks_units and self._are_targets(getattr(evaluator, "target", None)):
            evaluator.link_attrs(self.loader, "target_units")
        return self.decision.link_from(*parents)

    def link_snapshotter(self, *parents: Unit) -> Snapshotter:
        folder, every = self.settings.out, self.settings.snapshot_every
        return Snapshotter(self, self.decision, folder=folder, every=every).link_from(*parents)

    # The stages of a build

    def _chosen_data(self, data: Dataset | None) -> Dataset:
        if data is None and (data := self.data) is None:
            raise JariloValueError("there are no data: pass them to fit, or to the workflow")
        if not isinstance(data, Dataset):
            raise JariloTypeError(f"data must be a Dataset, not {type(data).__name__}")
        return data

    def _completed(self, settings: Settings, data: Dataset) -> Settings:
        return settings.completed(len(data.train), self._earlier_steps, self._depth())

    def _depth(self) -> int:
        """A graph that is wired by hand is not there yet when its rate is chosen."""
        return 1

    def _wire(self, data: Dataset, settings: Settings, *, resuming: bool = False) -> None:
        self.settings, self._data = self._completed(settings, data), data
        self._carried |= weights.copy(self._created_parameters())
        if not (resuming or self._carried or any(self.parameters().values())):
            self.encoding = None  # That of a `build`, with which nothing was learnt.
        for unit in self._created:
            if unit.workflow is self:
                self.remove(unit)
        self.end_point.unlink_before()
        self._created, kept = [], list(self.units)
        try:
            self.create_workflow()
        finally:
            self._created = [unit for unit in self.units if unit not in kept]
        created = self._created_parameters()
        weights.put({name: created[name] for name in created.keys() & self._carried}, self._carried)
        weights.convert(created, settings.dtype)
        self._seed_layers()
        graph_checks.check_units(self)
        self._share_minibatch()
        graph_checks.check_ending(self._schedule(), self.decision)
        graph_checks.check_judging(self, self.loader)

    def _are_targets(self, array: Array | None) -> bool:
        """Whether the loader's `target_units` apply. A target that is yet to be linked counts."""
        loader, encoding = self.loader, self.loader.encoding
        if array is loader.minibatch_data:
            return encoding.target_normalizer is encoding.input_normalizer
        return array is None or array is loader.minibatch_targets

    def _created_parameters(self) -> dict[str, Array]:
        return weights.learnt(unit for unit in self._created if isinstance(unit, Layer))

    def _seed_layers(self) -> None:
        for layer in self.units_of(WeightedLayer):
            layer.seed = self.settings.seed

    def _share_minibatch(self) -> None:
        loader = self.loader
        minibatch = Minibatch(loader.training, loader.valid_rows, loader.position, self._run_seed())
        for layer in self.units_of(Layer):
            layer.minibatch = minibatch

    def _run_seed(self) -> int:
        """A second `fit` must not repeat the first one's order and draws."""
        return (self.settings.seed + self._finished_fits * 0x9E3779B97F4A7C15) & MAX_SEED
