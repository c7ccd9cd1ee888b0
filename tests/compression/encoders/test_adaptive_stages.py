"""Stages with a state, in Encoders."""

from dataclasses import dataclass

import numpy as np
import pytest

from jarilo.compression import StateAggregationMode
from jarilo.compression import tensor_encoding as te
from tests.compression.encoders.eager import chain, gathered
from tests.compression.own_stages import (
    Normalizing,
    PlusOneOverN,
    own_names,  # noqa: F401
)


def test_a_lone_sender_adds_one_over_n_and_learns_its_factor():
    x = np.array([3.0, 4.0])
    sender, receiver = (te.as_simple_encoder(chain(Normalizing(), PlusOneOverN()), x) for _ in "ab")
    state, factor = sender.initial_state(), 1
    for n in 1, 2, 3:
        message, state = sender.encode(x, state)
        np.testing.assert_allclose(message["scaled/shifted"], factor * x + 1 / n)
        np.testing.assert_allclose(receiver.decode(message), x)
        factor = 0.9 * factor + 0.1 / 5
        assert state == pytest.approx((factor, n + 1))
    assert sender.initial_state() == (1, 1)


def test_several_senders_share_a_state():
    tensors = np.array([[3.0, 4.0], [0.0, 1.0], [6.0, 0.0]])
    encoder = te.as_gather_encoder(chain(Normalizing(), PlusOneOverN()), tensors[0])
    state, factor = None, 1
    for n in 1, 2, 3:
        total, state = gathered(encoder, tensors, state)
        np.testing.assert_allclose(total, [9, 5])
        factor = 0.9**3 * factor + (1 - 0.9**3) / 4
        assert state == pytest.approx((factor, n + 1))


@pytest.mark.parametrize(
    ("mode", "merged"),
    [(1, 12), (2, 1), (3, 6), (4, [5, 1, 6])],
    ids=["SUM", "MIN", "MAX", "STACK"],
)
def test_the_four_modes(mode, merged):
    @dataclass(frozen=True)
    class Keeping(Normalizing):
        name = "keeping"

        @property
        def state_update_aggregation_modes(self):
            return {"norm": StateAggregationMode(mode)}

        def update_state(self, state, reports):
            return {"factor": reports["norm"]}

    tensors = np.array([[3.0, 4.0], [0.0, 1.0], [6.0, 0.0]])
    _, (state,) = gathered(te.as_gather_encoder(Keeping(), tensors[0]), tensors)
    assert state.tolist() == merged
