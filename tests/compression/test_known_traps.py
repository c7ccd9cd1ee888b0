"""Inputs on which other libraries' compressors have failed."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest

from jarilo.cluster import run_in_threads
from jarilo.compression import Codec
from jarilo.devices import Array, open_device
from jarilo.errors import JariloValueError
from jarilo.storage import read_snapshot
from jarilo.units import GradientCompressor
from tests.compression.stored_messages import FORMAT_1
from tests.workflows.nets import blobs, dense, level


def compressor(codec, shape, **settings):
    unit = GradientCompressor(None, codec=codec, **settings)
    unit.gradients = [Array.zeros(shape, np.float32)]
    unit.initialize(open_device("numpy"))
    return unit


def step(unit, gradient):
    unit.gradients[0].assign(gradient)
    unit.run()
    return unit.gradients[0].numpy()


def test_zeros_and_constants_pass_through_every_stage_and_every_chain_of_two():
    # A fixed range need not have a level at zero, and bitpack takes only whole numbers.
    specs = [spec for spec in FORMAT_1 if "lo=" not in spec]
    lone = {spec.partition("(")[0]: spec for spec in specs if "|" not in spec}.values()
    codecs = list(map(Codec, specs))
    for pair in product(lone, repeat=2):
        with suppress(JariloValueError):  # Nothing follows a quantizer.
            codecs.append(Codec(" | ".join(pair)))
    assert len(codecs) > 250
    for codec in codecs:
        for size in 1, 1000:
            assert not codec(np.zeros(size, np.float32), seed=1).any(), codec
        assert np.isfinite(codec(np.full(1000, 3, np.float32), seed=1)).all(), codec


def test_powersgd_recovers_from_a_zero_gradient():
    unit = compressor("powersgd(2)", (8, 8), feedback="none")
    left, right = np.random.default_rng(0).standard_normal((2, 8, 2))
    assert not step(unit, np.zeros((8, 8))).any()
    np.testing.assert_allclose(step(unit, left @ right.T), left @ right.T, atol=1e-4)
    full = np.random.default_rng(1).standard_normal((8, 8))
    assert np.linalg.matrix_rank(step(unit, full), tol=1e-4) == 2


@pytest.mark.parametrize("k", [0, 1.5])
def test_top_k_refuses_to_keep_nothing_or_more_than_all(k):
    with pytest.raises(JariloValueError, match="k must be"):
        Codec(f"topk({k})")


def test_every_rank_sends_the_same_share():
    def work(group):
        gradient = np.zeros(1000)
        gradient[group.rank :: 3] = 1 + np.arange(1000)[group.rank :: 3]
        return step(compressor("topk(0.01)", 1000, group=group, collective="allgather"), gradient)

    for total in run_in_threads(3, work):
        assert [np.count_nonzero(total[rank::3]) for rank in range(3)] == [10, 10, 10]


def test_two_ranks_with_error_feedback_make_ten_steps_as_five_and_five(tmp_path):
    def snapshot_after(steps, folder, **settings):
        def work(group):
            workflow = dense(compress="topk(0.25)", feedback="ef", schedule=level, workers=group)
            workflow.fit(*blobs(40), steps=steps, out=tmp_path / folder, **settings)

        run_in_threads(2, work)
        state = read_snapshot(tmp_path / folder / "last.safetensors")
        return {name: x for name, x in state.items() if isinstance(x, np.ndarray)}

    whole = snapshot_after(10, "whole")
    snapshot_after(5, "halves")
    np.testing.assert_equal(snapshot_after(10, "halves", resume=True), whole)
    assert whole["ranks/1/units/GradientCompressor/residual"].any()
