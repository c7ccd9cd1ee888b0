"""Scores: the loss and the metrics of the pass that is under way."""

import math
from collections.abc import Mapping
from typing import Any

from jarilo.cluster import Group
from jarilo.errors import GraphError
from jarilo.storage import State, nest, unnest
from jarilo.units.control import chance
from jarilo.units.loaders.full_batch import FullBatchLoader
from jarilo.units.losses import Evaluator, scoreboard
from jarilo.units.losses.scoreboard import Scoreboard
from jarilo.units.metrics import Metrics, checked_metrics


class Scores:
    """Each loss and its own metric add up on the device, in every pass.

    Other metrics need each minibatch's outputs on the host. So a training pass has them only if
    `metrics` names some, and there is no other pass. With a `group`, scores are over all of its
    ranks, which must ask for them together.
    """

    def __init__(
        self,
        loader: FullBatchLoader,
        evaluators: Mapping[str, Evaluator],
        metrics: Metrics | None,
        group: Group | None,
    ) -> None:
        self._loader, self._evaluators, self._group = loader, evaluators, group
        self._metrics = checked_metrics("metrics", metrics or ())
        self._reads_training = bool(self._metrics) and len(loader.class_lengths) == 1
        self._is_whole = True  # whether the board has seen the pass from its start

    def prepare(self) -> None:
        """After the evaluators."""
        loader, units = self._loader, self._evaluators
        columns = {name: unit.column_in(loader) for name, unit in units.items()}
        transforms = {name: loader.encoding.targets[x] for name, x in columns.items() if x}
        has_rows = all(x.output.shape[0] == loader.max_minibatch_size for x in units.values())
        if self._metrics and not has_rows:
            raise GraphError("metrics need outputs with a row for each of the loader's samples")
        is_usual = has_rows and loader.data.train.targets is not None
        self._board = Scoreboard(units, transforms, self._metrics, "usual" if is_usual else "none")

    @property
    def unasked(self) -> set[str]:
        """The names of the metrics that come without being asked for."""
        return self._board.unasked

    def add_minibatch(self) -> None:
        if self._reads_training or not self._loader.training:
            self._board.add(self._loader.minibatch_size)

    def so_far(self, samples: int) -> dict[str, float]:
        """The figures that the device keeps. This waits for it."""
        return scoreboard.losses(self._evaluators, samples, self._group)

    def conclude(self) -> dict[str, float]:
        """The other metrics of a finished pass, but for those that it leaves undefined."""
        has_read = self._reads_training or not self._loader.training
        metrics = self._board.metrics(self._group) if has_read and self._is_whole else {}
        self.reset()
        return {name: value for name, value in metrics.items() if math.isfinite(value)}

    def reset(self) -> None:
        for evaluator in self._evaluators.values():
            evaluator.reset()
        self._board.restore({})
        self._is_whole = True

    def chance(self) -> chance.Chance | None:
        return chance.of_training(self._loader, list(self._evaluators.values()))

    def state(self) -> State:
        if not self._reads_training or not self._is_whole:
            return {}
        return {"made_for": self._made_for(), **nest("tallies", self._board.state())}

    def restore(self, state: Mapping[str, Any], *, is_mid_pass: bool) -> None:
        """A pass that began with other metrics, or on other ranks, goes without any."""
        fits = state.get("made_for") == self._made_for()
        self._board.restore(unnest("tallies", state) if fits else {})
        self._is_whole = fits or not is_mid_pass

    def _made_for(self) -> list[Any]:
        return [self._loader.ranks, self._board.names]
