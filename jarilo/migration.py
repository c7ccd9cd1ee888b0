"""Converts what release 0.1 saved, in format 1, to today's format.

How that release read data cannot be converted: see `workflows/run/former_data.py`.
Each step changes a state in place, and passes over a state that lacks its subject.
"""

from collections.abc import Iterator
from typing import Any

State = dict[str, Any]

# That release did not count a model's steps. This many get the rate of a trained model.
_UNKNOWN_STEPS = 1000


def from_format_1(state: State) -> State:
    for step in (_count_steps, _name_ends, _complete_encoding, _complete_decision, _restore_rates):
        step(state)
    return state


def _count_steps(state: State) -> None:
    if "fits" in state:
        state["earlier_steps"] = _UNKNOWN_STEPS if state["fits"] else 0
        state["steps"] = state["earlier_steps"] + state.get("units/FullBatchLoader/step", 0)


def _name_ends(state: State) -> None:
    """A model had one real input and one output. Its first files had no choice of loss."""
    if "fits" in state and "model" in state:
        usual = {"inputs": ["input"], "loss": "auto", "label_smoothing": 0.0}
        state["model"] = usual | state["model"]
        places = list(range(len(state["model"]["layers"])))
        state["model"] |= {"outputs": {"output": places[-1]}, "made": places}
        state["model"]["layers"][0]["settings"]["integers"] = False


def _complete_encoding(state: State) -> None:
    if "encoding/inputs/mean" in state:
        state |= {"encoding/levels": None, "encoding/white": None}
        state["encoding/names"] = [["input"], ["output"]]


def _complete_decision(state: State) -> None:
    for unit in _units_with("stopwatch", state):
        state[f"{unit}/collapse"] = None


def _restore_rates(state: State) -> None:
    """The sample fashion_resnet20 set this bound, and a lower rate for vectors, which was lost."""
    if "plan" in state and state.get("units/LANSUpdate/settings", {}).get("lower_bound") == 2:
        state["plan"]["vector_rate"] = 0.25


def _units_with(name: str, state: State) -> Iterator[str]:
    """A unit may have any label, so it is known by what it has saved."""
    return (key.rpartition("/")[0] for key in list(state) if key.endswith(f"/{name}"))
