"""Ranks resume from their states, also in another number."""

import numpy as np
import pytest

from jarilo.cluster import run_in_threads
from jarilo.errors import JariloValueError
from tests.compression.own_stages import own_names  # noqa: F401
from tests.compression.ranks.threads import assert_close, assert_identical, compressor, run, step
from tests.compression.rule_oracles import gradients


@pytest.mark.parametrize(
    ("codec", "settings"),
    [
        ("adaptive_clip | topk(0.1) | qsgd(4)", {"dense_steps": 1}),
        ("uniform(2)", {"feedback": "ef21", "collective": "sharded", "dense_steps": 3}),
        ("powersgd(1)", {}),
    ],
)
def test_every_rank_resumes_exactly(codec, settings):
    whole, ends = run(3, codec, steps=5, buckets=True, **settings)
    _, halves = run(3, codec, steps=2, buckets=True, **settings)

    def work(group):
        unit = compressor(group, codec, buckets=True, **settings)
        unit.restore(halves[group.rank].state())
        results = [step(unit, gradients(i, 3)[group.rank]) for i in range(2, 5)]
        np.testing.assert_array_equal(results, whole[0][2:])
        np.testing.assert_equal(unit.state(), ends[group.rank].state())

    run_in_threads(3, work)


@pytest.mark.parametrize(("before", "after"), [(3, 2), (3, 1), (1, 3)])
@pytest.mark.parametrize("collective", ["allgather", "sharded"])
def test_another_number_of_ranks_keeps_all_that_was_not_yet_sent(before, after, collective):
    settings = {"collective": collective, "buckets": True}
    results, units = run(before, "topk(0.1)", **settings)
    unsent = sum(gradients(i, before).sum(0) for i in range(4)) - results[0].sum(0)

    def work(group):
        unit = compressor(group, "topk(0.1)", **settings)
        state, sentence = unit.redivided([each.state() for each in units])
        unit.restore(state)
        assert sentence.startswith("The residuals were summed")
        return unit.state()["residual"]

    assert_close(sum(run_in_threads(after, work)), unsent)


def test_redivided_shifts_still_add_up_to_their_sum():
    _, units = run(3, "topk(0.1)", feedback="ef21", collective="sharded")
    saved = [unit.state() for unit in units]

    def work(group):
        return compressor(group, "topk(0.1)", feedback="ef21").redivided(saved)[0]

    first, second = run_in_threads(2, work)
    assert_close(first["shift"] + second["shift"], sum(state["shift"] for state in saved))
    assert_close(first["shift"] + second["shift"], first["shift_sum"])


def test_a_state_of_another_codec_or_collective_is_refused():
    _, units = run(2, "topk(0.1)", collective="sharded")
    with pytest.raises(JariloValueError, match="another collective"):
        compressor(None, "topk(0.1)").restore(units[0].state())
    with pytest.raises(JariloValueError, match=r"topk\(0.1\) was saved"):
        compressor(None, "topk(0.2)").redivided([unit.state() for unit in units])
    assert "no compressor" in compressor(None, None).redivided([{}])[1]


TINY = [(3, 2), (1,), (30, 4), (0,), (), (2,)]


@pytest.mark.parametrize(("collective", "ranks"), [("auto", 2), ("allgather", 3), ("sharded", 5)])
@pytest.mark.parametrize(
    "codec",
    [
        *(
            "topk(3)",
            "randk(4) | qsgd(4)",
            "adaptive_random",
            "split_small(0.5)",
            "whole",
            "eden(2)",
        ),
        *("hadamard | adaptive_clip | sign", "powersgd(1)", "powersgd(1) | uniform(8)"),
    ],
)
def test_error_feedback_loses_nothing_through_a_change_of_ranks(codec, collective, ranks):
    given = np.random.default_rng(0).standard_normal((2, ranks, 130))

    def make(group):
        settings = {"feedback": "ef", "collective": collective, "buckets": True}
        return compressor(group, codec, shapes=TINY, **settings)

    def work(group):
        unit = make(group)
        return sum(step(unit, rows[group.rank]) for rows in given), unit.state()

    results, states = zip(*run_in_threads(ranks, work), strict=True)
    assert_identical(results)
    assert_close(make(None).redivided(states)[0]["residual"], given.sum((0, 1)) - results[0])
