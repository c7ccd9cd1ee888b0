"""Every codec trains a net under its default settings, or is refused before the first step."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from benchmarks import chains
from jarilo import JariloError
from jarilo.cluster import run_in_threads
from jarilo.compression import Codec, Exchange
from jarilo.compression.spec import parse
from jarilo.compression.training import completed
from tests.compression.ranks.threads import compressor, step
from tests.workflows.nets import blobs, dense, level

RELEASED = Path(__file__).with_name("released_runs")
dense_accuracy = cache(lambda: chains.accuracy("none"))


@pytest.mark.parametrize(
    ("spec", "feedback"),
    [
        *(("sign", "auto"), ("sign", "none"), ("split_small | sign", "none")),
        *(("adaptive_random", "auto"), ("uniform(1, stochastic=false)", "none")),
        ("powersgd(2) | eden(2)", "auto"),
    ],
)
def test_a_net_ends_near_dense_training(spec, feedback):
    assert chains.accuracy(spec, feedback) > dense_accuracy() - 0.02 > 0.82


def test_the_sweep_excuses_only_the_noise_of_two_stages():
    specs = ["bernoulli(0.1) | qsgd(1)", "qsgd(1)", "adaptive_random", "randk(0.1) | sign"]
    assert [*map(chains.asks_for_next_to_nothing, specs)] == [True, False, False, False]


@pytest.mark.parametrize("spec", ["sign", "split_small | sign", "uniform(2, stochastic=false)"])
def test_a_few_large_values_do_not_pile_up_in_the_residual(spec):
    exchange, random, residual = Exchange(spec), np.random.default_rng(0), 0
    for _ in range(150):
        gradient = (np.arange(4096) % 100 == 0) + 0.01 * random.standard_normal(4096)
        residual += gradient - exchange.step([gradient])
    assert np.linalg.norm(residual) < 2 * np.linalg.norm(gradient)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("sign", "hadamard | sign"),
        ("clip_norm(1) | randk(0.5) | sign", "clip_norm(1) | randk(0.5) | hadamard | sign"),
        ("topk(0.5) | sign", "topk(0.5) | hadamard | sign"),
        ("uniform(4, stochastic=false)", "hadamard | uniform(4, stochastic=false)"),
        ("adaptive_random | sign", "adaptive_random(0.1) | hadamard | sign"),
        *((spec, spec) for spec in ("topk(0.01) | sign", "kashin | randk(9) | sign", "uniform(1)")),
        *((spec, spec) for spec in ("sign(rotate=false)", "uniform(1, false, rotate=false)")),
        *((spec, spec) for spec in ("adaptive_random(1)", "dither(3, norm=sign)")),
    ],
)
def test_how_a_spec_is_completed(spec, expected):
    assert completed(parse(spec)) == completed(parse(expected)) == parse(expected)


def test_the_published_forms_remain():
    gradient = np.array([4.0, -1, 0, 3])
    assert Exchange("sign(rotate=false)").step([gradient]).tolist() == [2, -2, 2, 2]
    assert Codec("sign")(gradient).tolist() == [2, -2, 2, 2]
    gradient = np.arange(1.0, 101)
    sent = [Exchange(f"adaptive_random{k}").step([gradient]) for k in ("(1)", "", "(0.5)")]
    assert [*map(np.count_nonzero, sent)] == [1, 10, 50]


@pytest.mark.parametrize("spec", ["sign", "adaptive_random"])
def test_the_codec_of_a_spec_decodes_its_compressors_message(spec):
    unit = compressor(None, spec, shapes=[(50,)])
    sent = step(unit, np.arange(50.0))
    np.testing.assert_array_equal(Codec(spec).decode(unit.message()), sent)


@pytest.mark.parametrize(("kept", "rotated"), [(0, 0), (5, 64), (64, 64), (900, 1000), (990, 1000)])
def test_a_rotation_sends_only_the_blocks_that_split_small_fills(device, kept, rotated):
    codec, x = Codec("split_small(0.5) | hadamard(64) | uniform(16)", device), np.zeros(1000, "f")
    x[:kept] = np.random.default_rng(0).uniform(1, 2, kept)
    np.testing.assert_allclose(codec.decode(message := codec.encode(x)), x, atol=1e-3)
    plain = Codec("split_small(0.5) | uniform(16)").encode(x)
    assert len(message) - len(plain) == pytest.approx(2 * (rotated - kept), abs=8)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("powersgd(4) | topk(0.01)", "topk after powersgd.4., since .* a product of zero"),
        ("clip_norm(1) | powersgd(1) | hadamard | randk(0.5)", "randk after"),
        ("powersgd(1) | adaptive_random", "adaptive_random after"),
        ("powersgd(2) | qsgd(1)", r"keeps \d% of factors of 1,008 values"),
    ],
)
def test_what_ruins_the_factors_of_powersgd_is_refused_before_any_update(spec, cause):
    workflow = dense(hidden=500, dense_steps=1)
    workflow.fit(*blobs(), steps=1, dense_steps=0)
    before = [x.numpy() for x in workflow.parameters().values()]
    with pytest.raises(JariloError, match=f"{cause}.*lower the rank"):
        workflow.fit(*blobs(), steps=3, compress=spec)
    np.testing.assert_equal([x.numpy() for x in workflow.parameters().values()], before)


@pytest.mark.parametrize(
    ("name", "spec"),
    [("sign", "sign"), ("powersgd", "powersgd(1) | topk(0.5)"), ("adaptive_random",) * 2],
)
def test_a_run_of_the_first_release_goes_on_as_it_began(tmp_path, name, spec):
    shutil.copy(RELEASED / f"{name}.safetensors", tmp_path / "last.safetensors")
    for steps in 10, 15:
        workflow = dense(compress=spec, optimizer="sgd", lr=0.1, schedule=level, out=tmp_path)
        workflow.fit(*blobs(40), steps=steps, resume=True)
    if name == "adaptive_random":  # It draws otherwise now, but still one value of each tensor.
        assert workflow.result["bytes_per_step"] == 60
    else:
        weights = np.concatenate([x.numpy().ravel() for x in workflow.parameters().values()])
        expected = load_file(RELEASED / "weights-at-15.safetensors")[name]
        np.testing.assert_allclose(weights, expected, rtol=0, atol=1e-5)


def test_such_a_run_resumes_on_more_workers(tmp_path):
    def work(group):
        workflow = dense(compress="sign", optimizer="sgd", lr=0.1, schedule=level, workers=group)
        workflow.fit(*blobs(40), steps=7, out=tmp_path, resume=True)
        return workflow["GradientCompressor"].state()

    shutil.copy(RELEASED / "sign.safetensors", tmp_path / "last.safetensors")
    for state in run_in_threads(2, work):
        assert state["sent"][0] == 7 and "sent_as" not in state


def test_a_state_that_is_refused_leaves_the_rotation():
    unit = compressor(None, "sign", shapes=[(50,)])
    step(unit, np.arange(50.0))
    before = unit.state()
    with pytest.raises(JariloError, match="shape"):
        unit.restore({k: x for k, x in before.items() if k != "sent_as"} | {"shapes": [[7]]})
    np.testing.assert_equal(unit.state(), before)
    assert before["sent_as"] == "hadamard | sign"
