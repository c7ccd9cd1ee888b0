"""GradientCompressor on ranks that are threads."""

import numpy as np
import pytest

from jarilo.cluster import RankError, run_in_threads
from jarilo.compression import Codec
from jarilo.compression.wire import message
from jarilo.devices import Array, open_device, pack
from jarilo.errors import JariloError, JariloValueError
from jarilo.graph import Workflow
from jarilo.units import compressor as module
from jarilo.units.compressor import BucketStarter, GradientCompressor
from tests.compression.own_stages import own_names  # noqa: F401
from tests.compression.rule_oracles import SHAPES, SIZE, SIZES, Rules, gradients, tensors, top_share


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr(module, "_LEAST_BUCKET", 100)


def compressor(group, codec, *, backend="numpy", buckets=False, shapes=SHAPES, **settings):
    workflow, dtype = Workflow(), settings.pop("dtype", np.float64)
    unit = GradientCompressor(workflow, codec=codec, group=group, **settings)
    unit.gradients = [Array.zeros(shape, dtype) for shape in shapes]
    pack(unit.gradients)
    if buckets:
        unit.link_from(BucketStarter(workflow, unit, unit.gradients[2:]))
    unit.initialize(open_device(backend) if isinstance(backend, str) else backend)
    return unit


def step(unit, flat):
    """As in a backward pass, the first two tensors come last."""
    parts = tensors(np.asarray(flat), [gradient.shape for gradient in unit.gradients])
    pairs = list(zip(unit.gradients, parts, strict=True))
    for gradient, part in pairs[2:]:
        gradient.assign(part)
    for starter in unit.links_from:
        starter.run()
    for gradient, part in pairs[:2]:
        gradient.assign(part)
    unit.run()
    return np.concatenate([gradient.numpy().ravel() for gradient in unit.gradients])


def run(ranks, codec, steps=4, backends=None, **settings):
    """Each rank's results of all steps, and its unit."""

    def work(group):
        backend = backends[group.rank] if backends else "numpy"
        unit = compressor(group, codec, backend=backend, **settings)
        return np.array([step(unit, gradients(i, ranks)[group.rank]) for i in range(steps)]), unit

    return zip(*run_in_threads(ranks, work), strict=True)


def assert_identical(results):
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


# The rules


@pytest.mark.parametrize("buckets", [False, True])
@pytest.mark.parametrize("rule", ["none", "ef", "ef21"])
def test_allgather_follows_the_rule(rule, buckets):
    results, units = run(3, "topk(0.1)", feedback=rule, buckets=buckets, dense_steps=1)
    oracle = Rules(rule, top_share(0.1), 3, dense_steps=1)
    assert_close(results[0], [oracle.step(gradients(i, 3)) for i in range(4)])
    assert_identical(results)
    assert units[0].chosen_collective == "allgather"
    assert len(units[0].messages()) == 1 + buckets


@pytest.mark.parametrize("rule", ["none", "ef", "ef21"])
def test_sharding_follows_the_two_way_rule(rule):
    results, _ = run(3, "topk(0.1)", feedback=rule, collective="sharded")
    oracle = Rules(rule, top_share(0.1, [SIZE // 3, 2 * SIZE // 3]), 3, two_way=True)
    assert_close(results[0], [oracle.step(gradients(i, 3)) for i in range(4)])
    assert_identical(results)


def test_diana_moves_each_shift_by_its_tensors_own_omega():
    results, units = run(3, "randk(5)", feedback="diana", steps=1)
    rates = np.repeat([min(5 / max(size, 1), 1) for size in SIZES], SIZES)
    sent = [Codec("randk(5)").decode(unit.message(), sizes=SHAPES) for unit in units]
    assert_close(results[0][0], sum(sent))
    for unit, own in zip(units, sent, strict=True):
        assert_close(unit.state()["shift"], rates * own)
        assert_close(unit.state()["shift_sum"], rates * sum(sent))


@pytest.mark.parametrize("codec", ["hadamard | uniform(4)", "bernoulli(0.3)", "sign", "randk(9)"])
def test_the_result_is_the_sum_of_what_the_messages_decode_to(codec):
    results, units = run(3, codec, steps=2, collective="allgather")
    sent = [Codec(codec).decode(unit.message(), sizes=SHAPES) for unit in units]
    assert_close(results[0][-1], sum(sent))
    assert_identical(results)


def test_ranks_round_independently():
    def work(group):
        unit = compressor(group, "uniform(1)")
        step(unit, gradients(0, 1)[0])
        return Codec("uniform(1)").decode(unit.message(), sizes=SHAPES)

    first, second = run_in_threads(2, work)
    assert (first != second).mean() > 0.2


def test_two_way_rand_k_has_no_bias():
    def work(group):
        unit = compressor(group, "randk(0.5)", shapes=[(400,)], collective="sharded")
        return np.mean([step(unit, np.ones(400)) for _ in range(10)])

    assert run_in_threads(2, work)[0] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("codec", "collective"),
    [("topk(0.1)", "allgather"), ("topk(0.1)", "sharded"), ("randk(0.2)", "allreduce")],
)
def test_ranks_on_different_backends_agree_with_numpy(kernel_device, codec, collective):
    settings = {"collective": collective, "feedback": "ef21", "buckets": True, "dense_below": 30}
    mixed, _ = run(2, codec, backends=[kernel_device, "numpy"], **settings)
    plain, _ = run(2, codec, **settings)
    assert_close(mixed, plain)


# The choice of a collective, and its bytes


@pytest.mark.parametrize(
    ("codec", "ranks", "settings", "chosen"),
    [
        (None, 8, {}, "allreduce"),
        ("hadamard | randk(0.1)", 8, {}, "allreduce"),
        ("powersgd(2)", 8, {}, "allreduce"),
        ("topk(0.01)", 4, {}, "allgather"),
        ("topk(0.01)", 5, {}, "sharded"),
        ("topk(1)", 8, {}, "allgather"),
        ("fp16", 2, {}, "allgather"),
        ("fp16", 3, {}, "sharded"),
        ("qsgd(4)", 8, {"feedback": "diana"}, "allgather"),
        ("topk(0.01)", 1, {"collective": "sharded"}, "local"),
    ],
)
def test_the_collective_fits_the_payload(codec, ranks, settings, chosen):
    def work(group):
        unit = compressor(group, codec, shapes=[(300, 100)], dtype=np.float32, **settings)
        return unit.chosen_collective

    assert run_in_threads(ranks, work) == [chosen] * ranks


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"codec": "topk(2)", "collective": "allreduce"}, r"cannot sum the messages of topk\(2\)"),
        ({"codec": "qsgd(4)", "collective": "sharded", "feedback": "diana"}, "use allgather"),
        ({"codec": None, "collective": "ring"}, "collective must be one of auto, allreduce"),
    ],
)
def test_a_collective_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(JariloValueError, match=cause):
        run_in_threads(2, lambda group: compressor(group, **settings))


@pytest.mark.parametrize(
    "codec",
    [None, "randk(0.1)", "topk(0.1)", "bernoulli(0.2)", "adaptive_clip | sign", "powersgd(1)"],
)
def test_the_bytes_counted_are_those_that_cross_the_link(codec):
    _, units = run(2, codec, buckets=True, dense_steps=1, dense_below=30)
    for unit in units:
        assert unit.bytes_sent == unit.group.bytes_sent
    assert codec or units[0].bytes_per_step == 8 * SIZE


def test_a_sharded_workers_traffic_stays_level():
    def work(group):
        unit = compressor(group, "topk(0.05)", shapes=[(80_000,)], collective="sharded")
        step(unit, np.random.default_rng(group.rank).standard_normal(80_000))
        return group.bytes_sent

    whole = len(Codec("topk(0.05)").encode(np.ones(80_000)))
    for ranks in 2, 8:
        expected = 2 * whole * (ranks - 1) / ranks
        assert run_in_threads(ranks, work) == pytest.approx([expected] * ranks, rel=0.02)


@pytest.mark.parametrize("codec", ["topk(4000)", "topk(0.05)", "topk(4000) | sign", "uniform(2)"])
def test_the_automatic_choice_keeps_traffic_level(codec):
    def work(group):
        unit = compressor(group, codec, shapes=[(60_000,), (200, 100)], dtype=np.float32)
        step(unit, np.random.default_rng(group.rank).standard_normal(80_000))
        return group.bytes_sent

    four, ten = (max(run_in_threads(ranks, work)) for ranks in (4, 10))
    assert ten < four


@pytest.mark.parametrize("ranks", [2, 3, 5])
@pytest.mark.parametrize(("scope", "kept"), [("tensor", [21, 1, 22, 0, 22]), ("model", 22)])
def test_shards_divide_a_count_among_them(ranks, scope, kept):
    results, _ = run(ranks, "topk(22)", steps=1, scope=scope, collective="sharded")
    counts = [np.count_nonzero(tensor) for tensor in tensors(results[0][0])]
    assert (counts if scope == "tensor" else sum(counts)) == kept


def test_a_bucket_is_sent_before_the_compressor_runs():
    def work(group):
        unit = compressor(group, "topk(0.1)", buckets=True)
        unit.links_from[0].run()
        early = group.bytes_sent
        unit.run()
        return early, len(unit.messages()[1])

    for early, length in run_in_threads(2, work):
        assert early == length


# Faults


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


# PowerSGD and adaptive stages


@pytest.mark.parametrize("backend", ["numpy", "ocl"])
def test_powersgd_compresses_the_sum_as_one_worker_would(backend):
    results, _ = run(3, "powersgd(2)", backends=[backend, "numpy", "numpy"])
    alone = compressor(None, "powersgd(2)")
    assert_close(results[0], [step(alone, gradients(i, 3).sum(0)) for i in range(4)], 1e-9)
    assert_identical(results[1:])


@pytest.mark.parametrize("collective", ["allgather", "sharded"])
@pytest.mark.parametrize("codec", ["adaptive_clip | topk(0.2)", "hadamard | adaptive_clip | sign"])
def test_adaptive_state_is_merged(codec, collective):
    results, units = run(3, codec, collective=collective, buckets=True)
    shared = [{name: x.numpy() for name, x in unit.shared_arrays().items()} for unit in units]
    _, fresh = run(3, codec, steps=0, collective=collective, buckets=True)
    assert shared[0]
    for name, array in fresh[0].shared_arrays().items():
        assert (shared[0][name] != array.numpy()).any()
        assert_identical([own[name] for own in shared])
    assert_identical(results)


# State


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


# Every family of codecs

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
