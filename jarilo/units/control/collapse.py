"""Noticing a run that is ruined: its training loss had fallen, and is back at chance to stay.

The loss is averaged in windows of steps. Where they end depends on the steps alone, so all ranks,
and a run that is resumed, come to the same result.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from jarilo import validation
from jarilo.errors import DivergenceError
from jarilo.units.control.chance import Chance
from jarilo.units.control.scores import Scores
from jarilo.units.loaders.full_batch import FullBatchLoader

# Reading the loss waits for the device, so windows grow with the run.
_LEAST_STEPS, _MOST_STEPS, _LEAST_SAMPLES = 10, 200, 256
# A loss has fallen if it is below this share of chance's, by so many standard errors.
_FALLEN, _ERRORS = 0.8, 4
# Of the way from its lowest back to chance: beyond the first the weights are not worth keeping,
# and beyond the second they are lost.
_SPOILT, _LOST = 0.5, 0.9
# A classifier whose accuracy has gone less of that way is only too sure of its wrong answers.
_STILL_RIGHT = 0.2
# A high rate may be survived once it decays, so a quarter of the run is waited for, within these.
_LEAST_WAIT, _MOST_WAIT = 100, 2000


@dataclass
class _Trend:
    start: int = 0  # the step after which the present window began
    samples: int = 0  # of that window, and their sums
    loss: float = 0.0
    right: float = 0.0
    pass_samples: int = 0  # as much of the present pass as is in some window
    pass_loss: float = 0.0
    pass_right: float = 0.0
    best_step: int = 0  # the end of the best window in which the loss had fallen, or 0
    best_loss: float = 0.0
    best_accuracy: float = 0.0
    setback: float = 0.0  # of the latest window
    good_step: int = -1
    lost_step: int = 0  # the loss has been at chance since this step,
    lost_windows: int = 0  # for so many windows


class CollapseCheck:
    def __init__(self, loader: FullBatchLoader, scores: Scores) -> None:
        self._loader, self._scores, self._trend = loader, scores, _Trend()
        self.first_fall = 0  # the step at which the loss was first seen to have fallen
        self._looks_spoilt = False

    @property
    def good_step(self) -> int:
        """The latest step that a whole window with a good loss has followed, or -1."""
        return self._trend.good_step

    @property
    def is_spoilt(self) -> bool:
        """Whether the loss had climbed most of the way back, in the latest window or since."""
        return self._trend.setback > _SPOILT or self._looks_spoilt

    def is_due(self, pass_samples: int) -> bool:
        """Between two steps. In a fixed order, a part of a pass may be no fair sample of it."""
        return self._loader.shuffle and self._is_full(pass_samples - self._trend.pass_samples)

    def take(self, pass_samples: int, scores: Mapping[str, float]) -> None:
        """The scores of the training pass so far: when it `is_due`, and at the pass's end."""
        trend = self._trend
        loss, right = pass_samples * scores["loss"], pass_samples * scores.get("accuracy", 0.0)
        trend.samples += pass_samples - trend.pass_samples
        trend.loss += loss - trend.pass_loss
        trend.right += right - trend.pass_right
        taken = (0, 0.0, 0.0) if self._loader.last_minibatch else (pass_samples, loss, right)
        trend.pass_samples, trend.pass_loss, trend.pass_right = taken
        if self._is_full(0):
            self._close_window()

    def glance(self, pass_samples: int = 0, pass_loss: float = 0.0) -> None:
        """Before a snapshot, since a loss may explode within a window. It never ends the run."""
        trend = self._trend
        if samples := trend.samples + pass_samples - trend.pass_samples:
            loss = (trend.loss + pass_samples * pass_loss - trend.pass_loss) / samples
            self._looks_spoilt = self._way_back(loss) > _LOST

    def conclude(self) -> None:
        """A run that ends at chance has stayed there."""
        lost = self._trend.lost_windows
        if self._trend.samples >= _LEAST_SAMPLES:  # The last window is short.
            lost = lost + 1 if self._setback() > _LOST else 0
        if lost > 1:
            raise self._error()

    def state(self) -> dict[str, float]:
        return asdict(self._trend)

    def restore(self, state: Mapping[str, Any] | None, history: list[dict[str, Any]]) -> None:
        """Without a `state`, the epochs stand for windows."""
        if state is None:
            self._trend, samples = _Trend(self._loader.step), self._loader.class_lengths["train"]
            for record in history:
                scores = record.get("train_loss", math.inf), record.get("train_accuracy", 0.0)
                self._note_fall(record["step"], samples, *scores)
            return
        self._trend = _Trend()
        for name, start in asdict(self._trend).items():
            if isinstance(start, int):
                value: float = validation.integer(f"the saved {name}", state[name], least=start)
            else:
                value = validation.number(f"the saved {name}", state[name])
            setattr(self._trend, name, value)

    @cached_property
    def _chance(self) -> Chance | None:
        return self._scores.chance()

    def _is_full(self, more_samples: int) -> bool:
        """The first window is short, to see a trained net before a high rate ruins it."""
        trend = self._trend
        steps = min(max(trend.start // 8, _LEAST_STEPS), _MOST_STEPS) if trend.start else 1
        is_long = self._loader.step - trend.start >= steps
        return is_long and trend.samples + more_samples >= _LEAST_SAMPLES

    def _close_window(self) -> None:
        trend, step = self._trend, self._loader.step
        samples = trend.samples
        self._note_fall(step, samples, trend.loss / samples, trend.right / samples)
        trend.setback, self._looks_spoilt = self._setback(), False
        if not self.is_spoilt:
            trend.good_step = trend.start
        if trend.setback > _LOST:
            trend.lost_windows += 1
        else:
            trend.lost_step, trend.lost_windows = step, 0
        trend.start, trend.samples, trend.loss, trend.right = step, 0, 0.0, 0.0
        wait = min(max((self._loader.max_steps or math.inf) / 4, _LEAST_WAIT), _MOST_WAIT)
        if step - trend.lost_step >= wait:
            self.conclude()

    def _note_fall(self, step: int, samples: int, loss: float, accuracy: float) -> None:
        trend = self._trend
        if self._chance is None or (trend.best_step and trend.best_loss <= loss):
            return
        if loss < _FALLEN * self._chance.loss - _ERRORS * self._chance.deviation / samples**0.5:
            if not trend.best_step:
                self.first_fall = step
            trend.best_step, trend.best_loss, trend.best_accuracy = step, loss, accuracy

    def _setback(self) -> float:
        """The present window's `_way_back`, unless it has kept its accuracy."""
        trend, by_chance = self._trend, self._chance
        loss, accuracy = trend.loss / trend.samples, trend.right / trend.samples
        gain = 0.0 if by_chance is None else trend.best_accuracy - by_chance.accuracy
        if gain > 0 and trend.best_accuracy - accuracy < _STILL_RIGHT * gain:
            return 0.0
        return self._way_back(loss)

    def _way_back(self, loss: float) -> float:
        """How much of the way from the best window's loss to chance this one is, up to 1."""
        trend, by_chance = self._trend, self._chance
        if by_chance is None or not trend.best_step or by_chance.loss <= trend.best_loss:
            return 0.0
        return min((loss - trend.best_loss) / (by_chance.loss - trend.best_loss), 1.0)

    def _error(self) -> DivergenceError:
        trend = self._trend
        assert self._chance is not None
        return DivergenceError(
            f"training has collapsed: the loss had fallen to {trend.best_loss:.3g} by step "
            f"{trend.best_step}, but from step {trend.lost_step} to {self._loader.step} it has "
            f"been no better than chance, which gives {self._chance.loss:.3g}; try a lower "
            "learning rate"
        )
