"""Stages such as a user would write, and a way to forget their names after a test."""

from dataclasses import dataclass

import numpy as np
import pytest

from jarilo.compression import AdaptiveStage, Stage, StateAggregationMode, Values
from jarilo.compression.stage import STAGES

_OURS = dict(STAGES)


@dataclass(frozen=True)
class Normalizing(AdaptiveStage):
    """The first of TF-MOT's examples: it learns a factor that brings norms to 1."""

    name = "normalizing"
    compressible_tensors_keys = ("scaled",)
    commutes_with_sum, decode_needs_input_shape = True, False

    @property
    def state_update_aggregation_modes(self):
        return {"norm": StateAggregationMode.STACK}

    def outputs(self, shape):
        return {"scaled": Values(shape)}

    def initial_state(self, shape=()):
        return {"factor": np.array(1.0)}

    def update_state(self, state, reports):
        kept = 0.9 ** np.size(reports["norm"])
        return {"factor": kept * state["factor"] + (1 - kept) / np.mean(reports["norm"])}

    def encode(self, x, params):
        return {"scaled": x * params["factor"]}, {"norm": np.linalg.norm(x)}

    def decode(self, encoded, params, num_summands=None, shape=None):
        return encoded["scaled"] / params["factor"]


@dataclass(frozen=True)
class PlusOneOverN(AdaptiveStage):
    """The second: it adds 1/n in round n."""

    name = "plus_one_over_n"
    compressible_tensors_keys = ("shifted",)
    commutes_with_sum, decode_needs_input_shape = True, False

    @property
    def state_update_aggregation_modes(self):
        return {}

    def outputs(self, shape):
        return {"shifted": Values(shape)}

    def initial_state(self, shape=()):
        return {"round": np.array(1.0)}

    def update_state(self, state, reports):
        return {"round": state["round"] + 1}

    def get_params(self, state=None):
        return {"add": 1 / state["round"]}, {"add": 1 / state["round"]}

    def encode(self, x, params):
        return {"shifted": x + params["add"]}, {}

    def decode(self, encoded, params, num_summands=None, shape=None):
        return encoded["shifted"] - (num_summands or 1) * params["add"]


@dataclass(frozen=True)
class Whole(Stage):
    """Rounds to whole multiples of a 7th of the peak, and leaves them to a bitpack."""

    name = "whole"
    compressible_tensors_keys = ("numbers",)

    def outputs(self, shape):
        return {"peak": Values(1), "numbers": Values(shape)}

    def encode(self, x, params):
        peak = np.abs(x).max(initial=0, keepdims=True)
        return {"peak": peak, "numbers": np.rint(x / (peak or 1) * 7) + 7}

    def decode(self, encoded, params, num_summands=None, shape=None):
        return (encoded["numbers"] - 7) / 7 * encoded["peak"]


_OWN = {name: STAGES.pop(name) for name in STAGES.keys() - _OURS.keys()}


@pytest.fixture(autouse=True)
def own_names():
    """The stages above have names during a test, and those that it defines lose theirs after."""
    before = dict(STAGES)
    STAGES.update(_OWN)
    yield
    STAGES.clear()
    STAGES.update(before)
