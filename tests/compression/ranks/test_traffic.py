"""The choice of a collective, and the bytes that it sends."""

import numpy as np
import pytest

from jarilo.cluster import run_in_threads
from jarilo.compression import Codec
from jarilo.errors import JariloValueError
from tests.compression.ranks.threads import compressor, run, step
from tests.compression.rule_oracles import SIZE, tensors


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
