"""Values that are not finite, and messages that do not fit, among ranks."""

import numpy as np
import pytest

from jarilo.cluster import RankError, run_in_threads
from jarilo.compression.wire import message
from jarilo.errors import JariloError
from tests.compression.ranks.threads import assert_identical, compressor, step
from tests.compression.rule_oracles import SIZE, gradients


@pytest.mark.parametrize("place", [0, SIZE - 1])  # in the last bucket to start, and in the first
@pytest.mark.parametrize(
    ("codec", "settings"),
    [
        ("topk(0.1)", {}),
        ("topk(0.1)", {"collective": "sharded"}),
        ("topk(0.1)", {"feedback": "ef21", "dense_below": 30}),
        ("randk(0.1)", {"feedback": "diana"}),
        ("adaptive_clip | bernoulli(0.5)", {"feedback": "ef"}),
        ("powersgd(1)", {}),
        (None, {}),
    ],
)
def test_infinity_on_one_rank_spoils_the_step_on_all_and_is_not_remembered(codec, settings, place):
    def work(group):
        unit = compressor(group, codec, buckets=True, **settings)
        for index in range(2):
            step(unit, gradients(index, 3)[group.rank])
        before, spoiled = unit.state(), gradients(2, 3)[group.rank]
        if group.rank == 1:
            spoiled[place] = np.inf
        assert np.isnan(step(unit, spoiled)).all()
        np.testing.assert_equal(unit.state() | {"sent": 0}, before | {"sent": 0})
        return step(unit, gradients(3, 3)[group.rank])

    results = run_in_threads(3, work)
    assert np.isfinite(results).all()
    assert_identical(results)


@pytest.mark.parametrize("collective", ["allreduce", "allgather", "sharded"])
@pytest.mark.parametrize("rule", ["ef", "ef21"])
def test_a_sum_that_overflows_is_shown_and_not_remembered(rule, collective, kernel_device):
    def work(group):
        backend = "numpy" if group.rank else kernel_device
        unit = compressor(
            group, "randk(0.9)", feedback=rule, collective=collective, backend=backend
        )
        step(unit, np.zeros(SIZE))
        before = unit.state()
        assert np.isnan(step(unit, np.full(SIZE, 1e308))).all()
        np.testing.assert_equal(unit.state() | {"sent": 0}, before | {"sent": 0})

    run_in_threads(2, work)


def test_a_memory_that_overflows_on_one_rank_after_powersgds_sums_spoils_the_step_on_all():
    def work(group):
        unit = compressor(group, "powersgd(1)", feedback="ef21", shapes=[(4,)])
        # The shifts become opposite and huge. Then both are to grow by 0.4e308.
        step(unit, np.full(4, [1.5e308, -1.5e308][group.rank]))
        before = unit.state()
        assert np.isnan(step(unit, np.full(4, [1.5e308, -0.7e308][group.rank]))).all()
        np.testing.assert_equal(unit.state() | {"sent": 0}, before | {"sent": 0})

    run_in_threads(2, work)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("value", [40000, 1e5, 1e-8])
def test_fp16_sums_neither_overflow_nor_vanish(ranks, value):
    def work(group):
        return step(compressor(group, "fp16", dtype=np.float32), np.full(SIZE, value))

    np.testing.assert_allclose(run_in_threads(ranks, work), ranks * value, rtol=1e-3)


def test_a_shard_may_be_empty():
    def work(group):
        return step(compressor(group, "topk(1)", shapes=[(2,)], collective="sharded"), [1, 2])

    np.testing.assert_array_equal(run_in_threads(3, work), [[3, 6]] * 3)


def test_a_message_of_other_settings_or_another_step_is_refused():
    with pytest.raises(RankError, match=r"rank \d sent .* codec, seed, type or tensors"):
        run_in_threads(2, lambda g: step(compressor(g, "topk(1)", seed=g.rank), np.ones(SIZE)))

    def work(group):
        unit = compressor(group, "topk(1)")
        unit.restore(unit.state() | {"sent": np.array([group.rank, 0, 0], np.int64)})
        step(unit, np.ones(SIZE))

    with pytest.raises(RankError, match=r"it is of step \d, and this rank is at \d"):
        run_in_threads(2, work)


@pytest.mark.parametrize(("is_sealed", "cause"), [(False, "checksum"), (True, "malformed")])
def test_a_damaged_message_is_refused(is_sealed, cause):
    def work(group):
        unit, allgather = compressor(group, "topk(3)"), group.allgather

        def cut_short(words, into):
            words = words[:-1].copy()
            words[message.LENGTH_WORD] = words.size
            if is_sealed:
                words[message.CHECKSUM_WORD] = message.checksum(words)
            return allgather(words, into)

        if group.rank == 1:
            group.allgather = cut_short
        with pytest.raises(JariloError) as caught:
            step(unit, np.ones(SIZE))
        return caught

    assert run_in_threads(2, work)[0].match(f"rank 1 sent a message that is refused.*{cause}")
