"""Scores: the loss and the metrics of the pass that is under way."""

import math

from jarilo.cluster import Group
from jarilo.units.control import chance
from jarilo.units.loaders.full_batch import FullBatchLoader
from jarilo.units.losses import Evaluator
from jarilo.units.losses.tally import Tally


class Scores:
    """The loss and its own metric add up on the device, in every pass.

    Other metrics need each minibatch's outputs on the host, so training passes go without them.
    With a `group`, scores are over all of its ranks, which must ask for them together.
    """

    def __init__(self, loader: FullBatchLoader, evaluator: Evaluator, group: Group | None) -> None:
        self._loader, self._evaluator, self._group = loader, evaluator, group
        self._tally: Tally | None = None

    def add_minibatch(self) -> None:
        loader, evaluator = self._loader, self._evaluator
        if loader.training or loader.data.train.targets is None:
            return
        if self._tally is None and evaluator.output.shape[0] == loader.max_minibatch_size:
            self._tally = evaluator.tally()
        if self._tally is not None and evaluator.targets is not None:
            rows = slice(loader.minibatch_size)
            self._tally.add(evaluator.output.numpy()[rows], evaluator.targets.numpy()[rows])

    def so_far(self, samples: int) -> dict[str, float]:
        """The figures that the device keeps. This waits for it."""
        return self._evaluator.scores(samples, self._group)

    def conclude(self) -> dict[str, float]:
        """The other metrics of a finished pass, but for those that it leaves undefined."""
        metrics = {} if self._tally is None else self._tally.results(self._group)
        self._evaluator.reset()
        self.forget_outputs()
        return {name: value for name, value in metrics.items() if math.isfinite(value)}

    def forget_outputs(self) -> None:
        self._tally = None

    def chance(self) -> chance.Chance | None:
        return chance.of_training(self._loader, self._evaluator)
