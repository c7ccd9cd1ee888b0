import copy

import numpy as np
import pytest
import torch

from jarilo.compression import Codec, Exchange
from jarilo.errors import JariloError
from jarilo.random import Purpose, Stream
from tests.compression.rule_oracles import SIZE, Rules, gradients, tensors, top_share


def step(exchange, rows, previous=None):
    before = None if previous is None else [tensors(row) for row in previous]
    means = exchange.step([tensors(row) for row in rows], previous=before)
    return np.concatenate([mean.ravel() for mean in means])


@pytest.mark.parametrize("rule", ["none", "ef", "ef21"])
def test_it_gives_the_mean_that_the_rule_does(device, rule):
    exchange = Exchange("topk(0.1)", feedback=rule, workers=3, device=device)
    oracle = Rules(rule, top_share(0.1), 3)
    for index in range(3):
        rows = gradients(index, 3)
        np.testing.assert_allclose(step(exchange, rows), oracle.step(rows) / 3, atol=1e-12)


def test_diana_follows_its_rule():
    """One worker's draws can be read from the result: they are where it departs from the shift."""
    exchange, shift = Exchange("randk(10)", feedback="diana"), np.zeros(40)
    for gradient in np.random.default_rng(0).standard_normal((5, 40)):
        result = exchange.step([gradient])
        picked = ~np.isclose(result, shift, rtol=0, atol=1e-12)
        sent = np.where(picked, 4 * (gradient - shift), 0)
        assert picked.sum() == 10
        np.testing.assert_allclose(result, shift + sent, atol=1e-12)
        shift += sent / 4


@pytest.mark.parametrize("has_previous", [False, True])
def test_marina_follows_its_rule_and_its_coin(has_previous):
    exchange = Exchange("randk(10)", feedback="marina", seed=3)
    random, estimate, last, dense = np.random.default_rng(0), None, None, []
    for index in range(20):
        gradient, given = random.standard_normal((2, 40))
        previous = given if has_previous else last
        result = exchange.step([gradient], previous=[given] if has_previous else None)
        dense.append(index == 0 or Stream(3, Purpose.COIN, index).uniform(1)[0] < 1 / 4)
        if dense[-1]:
            np.testing.assert_array_equal(result, gradient)
        else:
            picked = result != estimate
            assert picked.sum() == 10
            np.testing.assert_allclose(result, estimate + picked * 4 * (gradient - previous))
        estimate, last = result, gradient
    assert 1 < sum(dense) < 10
    assert exchange.payload_bits == 64 * (40 * sum(dense) + 10 * (20 - sum(dense)))


def test_marina_sends_small_tensors_themselves():
    exchange = Exchange("randk(0.1)", feedback="marina", dense_below=100)
    for index in range(4):
        rows = gradients(index, 2)
        np.testing.assert_allclose(step(exchange, rows)[:22], rows.mean(0)[:22])


@pytest.mark.parametrize(
    ("codec", "rule"), [("topk(1)", "ef21"), ("randk(2)", "diana"), ("randk(2)", "marina")]
)
def test_on_unlike_shards_a_rule_converges_where_its_codec_alone_stalls(codec, rule):
    random = np.random.default_rng(0)
    centres, curvatures = 3 * random.standard_normal((4, 6)), random.uniform(0.5, 1.5, (4, 6))

    def final_square(feedback):
        exchange, w = Exchange(codec, feedback=feedback, workers=4), np.zeros(6)
        for _ in range(150):
            w -= 0.15 * exchange.step(curvatures * (w - centres))
        return np.sum((curvatures * (w - centres)).mean(0) ** 2)

    assert final_square("none") > 0.1
    assert final_square(rule) < 1e-12


@pytest.mark.parametrize("codec", ["randk(0.1)", "qsgd(2)", "hadamard | uniform(1)"])
def test_workers_draw_independently_so_that_their_errors_average_out(codec):
    x = np.random.default_rng(0).standard_normal(2048)

    def error(workers, seed):
        return np.sum((Exchange(codec, seed=seed).step([x] * workers) - x) ** 2)

    assert 12 < np.mean([error(1, seed) for seed in range(16)]) / error(16, 0) < 20


def test_powersgd_compresses_the_mean_as_one_worker_would():
    many, alone = Exchange("powersgd(2)"), Exchange("powersgd(2)")
    for index in range(3):
        rows = gradients(index, 3)
        np.testing.assert_allclose(step(many, rows), step(alone, [rows.mean(0)]), atol=1e-9)


def test_model_scope_selects_across_tensors():
    first, second = Exchange("topk(2)", scope="model").step([[np.array([1.0, 5]), np.ones(3) * 2]])
    assert (first.tolist(), second.tolist()) == ([0, 5], [2, 0, 0])


@pytest.mark.parametrize("codec", ["topk(3)", "split_small(1)"])
def test_the_counters_are_one_workers_real_messages(codec):
    exchange, rows = Exchange(codec, feedback="none"), gradients(0, 3, np.float32)
    assert (exchange.bytes_sent, exchange.payload_bits, exchange.last_input_advance) == (0, 0, 0)
    exchange.step(rows), exchange.step(rows)
    length = np.mean([len(Codec(codec).encode(row)) for row in rows])
    assert exchange.bytes_sent == pytest.approx(2 * length)
    assert 0 < exchange.payload_bits < 8 * 2 * (length - 36)
    assert exchange.last_need_to_send_advance == pytest.approx(length / 4)
    assert exchange.total_input_components == 2 * exchange.last_input_advance == 2 * SIZE


@pytest.mark.parametrize("rule", ["ef", "ef21", "diana", "marina"])
def test_a_step_that_is_not_finite_is_shown_and_forgotten(rule):
    exchange, rows = Exchange("randk(0.5)", feedback=rule), gradients(0, 2)
    spoiled = rows.copy()
    spoiled[1, 7] = np.nan
    for _ in range(2):
        assert np.isnan(step(exchange, spoiled)).all()
        assert np.isfinite(step(exchange, rows)).all()


def test_a_sum_that_overflows_leaves_the_residuals_as_they_were():
    exchange = Exchange("topk(1)")
    assert np.isnan(exchange.step([[1e308, 5.0], [1e308, 5.0]])).all()
    assert exchange.step([[1.0, 0.0], [1.0, 0.0]]).tolist() == [1, 0]


def test_a_copy_never_shares_the_originals_memory():
    exchange = Exchange("topk(1)")
    assert copy.deepcopy(exchange).step([[1, 2]]).tolist() == exchange.step([[1, 2]]).tolist()
    with pytest.raises(JariloError, match="cannot be copied"):
        copy.deepcopy(exchange)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_pytorch_tensors_come_back_as_such(dtype):
    weights = [torch.ones(3, 2, dtype=dtype, requires_grad=True), torch.tensor(2.0, dtype=dtype)]
    workers = [[weights[0].T.T * scale, weights[1] * scale] for scale in (1, 3)]
    with torch.no_grad():
        for w, mean in zip(weights, Exchange("identity").step(workers), strict=True):
            assert mean.dtype == dtype
            w -= 0.25 * mean
    assert (weights[0].tolist(), weights[1].item()) == ([[0.5, 0.5]] * 3, 1)


def test_it_takes_plain_lists_and_leaves_its_input_alone():
    assert Exchange("topk(1)").step([[1, 4], [3, 2]]).tolist() == [1.5, 2]
    rows = gradients(0, 2, np.float16)
    assert Exchange("topk(1)").step(rows).dtype == np.float16
    np.testing.assert_array_equal(rows, gradients(0, 2, np.float16))


X = np.ones(3)


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: Exchange("topk(1)", feedback="marina"), r"marina needs an unbiased.*is biased"),
        (lambda: Exchange("clip_norm(1) | randk(1)", feedback="marina"), "cannot clip"),
        (lambda: Exchange("topk(1)", workers=0), "workers must be"),
        (lambda: Exchange("topk(1)", device="ocl"), "open_device"),
        (lambda: Exchange("topk(1)", workers=3).step([X, X]), "each of 3 workers, not 2"),
        (lambda: Exchange("topk(1)").step([]), "one or more workers"),
        (lambda: Exchange("topk(1)").step(None), "a list with an entry for each worker"),
        (lambda: Exchange("topk(1)").step([X, X[:2]]), r"worker 1 have shapes \[\(2,\)\]"),
        (lambda: Exchange("topk(1)").step([[X, None]]), "worker 0 must be .* not None"),
        (lambda: Exchange("topk(1)").step([{"w": X}]), "an array or a list, not dict"),
        (lambda: Exchange("topk(1)").step([X * 1j]), "real numbers"),
        (lambda: Exchange("topk(1)").step([X], previous=[X]), "previous is for marina"),
        (lambda: Exchange("randk(1)", feedback="marina").step([X], previous=[X[:2]]), "previous"),
    ],
)
def test_misuses_are_refused(misuse, cause):
    with pytest.raises(JariloError, match=cause):
        misuse()
