"""Wires the units between a step's gradients and its new weights."""

from collections.abc import Mapping
from dataclasses import dataclass

from jarilo.cluster import Group
from jarilo.devices import Array
from jarilo.graph import Unit, Workflow
from jarilo.units import (
    FullBatchLoader,
    GradientCompressor,
    LANSUpdate,
    LearningRateAdjust,
    SGDUpdate,
)
from jarilo.units.updates import GradientAccumulator, GradientClipper, Update
from jarilo.units.updates.trust import TrustUpdate
from jarilo.workflows.defaults import NORM_DECAY
from jarilo.workflows.loop import overlap
from jarilo.workflows.settings import OPTIMIZERS, Settings

Parents = tuple[Unit, ...]


@dataclass
class UpdateWiring:
    workflow: Workflow
    settings: Settings
    loader: FullBatchLoader
    group: Group | None
    seed: int

    def link_gradient_units(self, arrays: list[Array], parents: Parents) -> Parents:
        """The accumulator, the clipper and the compressor, if the settings ask for them."""
        settings = self.settings
        parents = self._link_accumulator(arrays, parents)
        if settings.compress is None:  # The workers' sum is clipped, as one worker's would be.
            parents = self._link_clipper(arrays, self._link_compressor(arrays, parents))
        else:  # Feedback would undo a later clipping, so each worker gets a share of the limit.
            senders = 1 if self.group is None else self.group.size
            parents = self._link_compressor(arrays, self._link_clipper(arrays, parents, senders))
        return parents

    def link_optimizer(
        self,
        gradients: Mapping[Array, Array],
        parameters: Mapping[str, Array],
        adjust: LearningRateAdjust,
    ) -> Update:
        settings, arrays = self.settings, list(gradients.values())
        known = {array: name for name, array in parameters.items()}
        names = [known.get(array, "weights") for array in gradients]
        decays = [settings.decay if name.endswith("weights") else 0.0 for name in names]
        update: Update = OPTIMIZERS[settings.optimizer](
            self.workflow, learning_rate=settings.rate, weights_decay=decays
        )
        if isinstance(update, SGDUpdate):
            update.gradient_moment = settings.momentum
        elif isinstance(update, TrustUpdate):
            update.lower_bound = update.upper_bound = "auto"
        if isinstance(update, LANSUpdate):
            update.norm_decay = NORM_DECAY
        update.weights, update.gradients = list(gradients), arrays
        update.tensor_names = names
        update.gate_skip = ~self.loader.step_ended
        adjust.add_gd_unit(update)
        return update.link_from(adjust)

    # The units before the update. Each method returns the parents of the next unit.

    def _link_accumulator(self, gradients: list[Array], parents: Parents) -> Parents:
        if self.settings.accumulate == 1:
            return parents
        accumulator = GradientAccumulator(self.workflow).link_attrs(self.loader, "step_ended")
        accumulator.gradients, accumulator.gate_skip = gradients, ~self.loader.training
        return (accumulator.link_from(*parents),)

    def _link_clipper(self, gradients: list[Array], parents: Parents, senders: int = 1) -> Parents:
        if self.settings.max_grad_norm is None:
            return parents
        clipper = GradientClipper(self.workflow, max_norm=self.settings.max_grad_norm / senders)
        clipper.gradients, clipper.gate_skip = gradients, ~self.loader.step_ended
        return (clipper.link_from(*parents),)

    def _link_compressor(self, gradients: list[Array], parents: Parents) -> Parents:
        settings = self.settings
        options = settings.compressor_options
        if self.group is not None:
            options |= {"group": self.group, "collective": settings.collective}
        elif settings.compress is None:
            return parents
        compressor = GradientCompressor(
            self.workflow,
            codec=settings.compress,
            feedback=settings.feedback,
            seed=self.seed,
            **options,
        )
        compressor.gradients, compressor.gate_skip = gradients, ~self.loader.step_ended
        compressor.link_from(*parents)
        if self.group is not None:
            overlap.link_starters(self.workflow, compressor)
        return (compressor,)
