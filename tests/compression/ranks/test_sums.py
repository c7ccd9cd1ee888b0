"""Ranks get the sum that the rule and the codec prescribe."""

import numpy as np
import pytest

from jarilo.cluster import run_in_threads
from jarilo.compression import Codec
from tests.compression.ranks.threads import assert_close, assert_identical, compressor, run, step
from tests.compression.rule_oracles import SHAPES, SIZE, SIZES, Rules, gradients, top_share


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
