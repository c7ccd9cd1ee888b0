"""The stages that clip, or keep a varying or drawn part of the values."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

from jarilo.compression import Codec
from jarilo.compression.planning.layout import Layout
from jarilo.compression.planning.pipeline import Pipeline
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.spec import parse
from jarilo.compression.stages.clip import ClipByNorm, ClipByValue
from jarilo.compression.stages.indices import DifferenceBetweenIntegers
from jarilo.compression.stages.split_small import SplitBySmallValue
from jarilo.devices import Array
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.units import GradientCompressor
from tests.compression import wire_reader

with np.load(Path(__file__).with_name("encoding.npz")) as file:
    RUNS = dict(file)
STAGES = {
    "clip_norm": lambda case: ClipByNorm(case["clip_norm"]),
    "clip_value": lambda case: ClipByValue(case["min"], case["max"]),
    "split": lambda case: SplitBySmallValue(case["threshold"]),
    "difference": lambda case: DifferenceBetweenIntegers(),
}
CASES = [case for case in map(json.loads, RUNS["cases"]) if case["kind"] in STAGES]


def normal(size, dtype=np.float32):
    return np.random.default_rng(size).standard_normal(size).astype(dtype)


def through(spec, x, device=None, seed=0):
    codec = Codec(spec, device)
    return codec.decode(codec.encode(x, seed))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_tf_mots_runs_are_reproduced(case):
    stage, x = STAGES[case["kind"]](case), RUNS[f"{case['name']}.x"]
    encode_params, decode_params = stage.get_params()
    encoded = stage.encode(x, encode_params)
    # TF-MOT rounds twice in x * c / norm, even where it does not clip.
    rounding = 2.4e-7 if case["kind"] == "clip_norm" else 0
    for key, value in {
        **encoded,
        "decoded": stage.decode(encoded, decode_params, 1, x.shape),
    }.items():
        np.testing.assert_allclose(value, RUNS[f"{case['name']}.{key}"], rtol=rounding, strict=True)


def test_the_index_stages_refuse_other_input():
    stage = DifferenceBetweenIntegers()
    with pytest.raises(JariloTypeError, match="integers"):
        stage.encode(np.ones(3), stage.get_params()[0])
    with pytest.raises(JariloValueError, match="vector"):
        stage.encode(np.ones((3, 2), int), stage.get_params()[0])


def test_split_small_keeps_nan_and_takes_any_rank():
    stage, x = SplitBySmallValue(0.5), np.array([[0.5, np.nan], [-2, 0]])
    encoded = stage.encode(x, stage.get_params()[0])
    np.testing.assert_array_equal(stage.decode(encoded, {}, 1, x.shape), [[0, np.nan], [-2, 0]])


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25, 5e37])
def test_clip_norm_neither_overflows_nor_underflows(device, scale):
    x = np.float32([3, -4]) * np.float32(scale)
    np.testing.assert_allclose(through("clip_norm(1e-26)", x, device), [6e-27, -8e-27], rtol=1e-6)
    np.testing.assert_array_equal(through(f"clip_norm({6 * scale})", x, device), x)


def test_adaptive_clip_tracks_the_data_and_holds_back_a_spike(device):
    unit = GradientCompressor(None, codec="adaptive_clip(2, 0.5)", feedback="none")
    unit.gradients = [gradient := Array.zeros(4, np.float32)]
    unit.initialize(device)
    # The running mean is 1 after the first step, 51 after the spike, and unmoved by the NaN.
    for size, expected in (1, 1), (101, 2), (np.nan, np.nan), (1000, 102):
        gradient.assign(np.float32([1, -1, 1, -1]) * size)
        unit.run()
        np.testing.assert_allclose(gradient.numpy(), np.array([1, -1, 1, -1]) * expected, rtol=1e-6)


def test_bernoulli_sends_all_or_nothing_without_bias():
    codec, x = Codec("bernoulli(0.25)"), normal(100)
    messages = [codec.encode(x, seed) for seed in range(1000)]
    sent = [message for message in messages if len(message) > 100]
    assert {len(message) for message in messages} == {48, 448}
    assert abs(len(sent) - 250) < 4 * np.sqrt(1000 * 0.25 * 0.75)
    np.testing.assert_array_equal(codec.decode(sent[0]), 4 * x)
    assert not codec.decode(min(messages, key=len)).any()
    assert codec.omega(100) == 3


@pytest.mark.parametrize("scale", [1e-42, 1, 3e37])
def test_adaptive_random_draws_in_proportion_to_magnitude(scale):
    codec, x = Codec("adaptive_random"), np.float32([1, 0, -6, 3]) * np.float32(scale)
    draws = np.array([codec.decode(codec.encode(x, seed)) for seed in range(1000)])
    assert ((draws == 0) | (draws == x)).all() and (np.count_nonzero(draws, axis=1) == 1).all()
    np.testing.assert_allclose((draws != 0).mean(axis=0), [0.1, 0, 0.6, 0.3], atol=0.05)
    assert codec.alpha(4) == 0.25


def test_adaptive_random_draws_again_among_the_rest():
    codec, x = Codec("adaptive_random(2)"), np.float32([1, 0, -6, 3])
    draws = np.array([codec(x, seed) for seed in range(1000)])
    assert ((draws == 0) | (draws == x)).all() and (np.count_nonzero(draws, axis=1) == 2).all()
    least = 0.1 + 0.6 * 1 / 4 + 0.3 * 1 / 7  # first, or after one of the others
    assert (draws[:, 0] != 0).mean() == pytest.approx(least, abs=0.04)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "spec",
    [
        "adaptive_random",
        "adaptive_random(30)",
        "bernoulli(0.5) | topk(9)",
        "split_small(2)",
        "split_small(0)",
    ],
)
def test_all_backends_make_and_read_the_same_messages(kernel_device, spec, dtype):
    host, other = Codec(spec), Codec(spec, kernel_device)
    for seed, x in enumerate(
        [normal(20_001, dtype), 0.7 * normal(20_001, dtype), np.zeros(9, dtype)]
    ):
        message = host.encode(x, seed)
        assert other.encode(x, seed) == message
        np.testing.assert_array_equal(other.decode(message), host.decode(message))


def test_split_small_sends_only_what_it_keeps_and_its_indices_near_their_entropy():
    x = normal(100_000)
    is_large = np.abs(x) > 2.576
    message = Codec("split_small(2.576)").encode(x)
    np.testing.assert_array_equal(Codec("split_small(2.576)").decode(message), x * is_large)
    assert 8 * (len(message) - 60) / is_large.sum() < 32 + 9
    assert len(Codec("split_small(9)").encode(x)) == 52


def test_a_quantizer_after_split_small_sees_only_the_kept_values(device):
    x = np.zeros(9000, np.float32)
    x[[5, 4500, 8999]] = 10, 11, 13
    codec = Codec("split_small(1) | uniform(2)", device)
    np.testing.assert_allclose(codec.decode(message := codec.encode(x)), x, rtol=1e-6)
    assert len(message) < 100


@pytest.mark.parametrize(
    ("start", "words", "cause"),
    [(44, [999], "makes"), (44, [0, 6], "longer than its tensor"), (52, [4], "indices|positions")],
)
def test_a_malformed_tail_is_refused(start, words, cause):
    codec = Codec("split_small(1)")
    message = bytearray(codec.encode(np.float32([2, 0, 3, 4])))
    struct.pack_into(f"<{len(words)}I", message, start, *words)
    with pytest.raises(JariloValueError, match=cause):
        codec.decode(wire_reader.resealed(message))


@pytest.mark.parametrize(
    "spec", ["topk(40)", "split_small(1)", "split_small(1)[indices: difference]", "bernoulli(0.5)"]
)
def test_kernels_stay_in_bounds_on_words_that_nobody_checked(kernel_device, spec):
    layout = Layout(parse(spec), (3000,), [(3000,)], np.dtype(np.float32))
    pipeline, guarded = Pipeline(layout, kernel_device), Array.zeros(90_000, np.float32)
    launches = pipeline.decode(Target(Segments([guarded.view(40_000, (3000,))], kernel_device)))
    for word in 0xFFFFFFFF, 0x80000001, 0x10101010, 0x7FFFFFFF, 3000, 1:
        pipeline.message.mem[layout.header_words :] = word
        for launch in launches:
            launch()
    touched = guarded.numpy().view(np.uint32) != 0
    assert touched[40_000:43_000].sum() == touched.sum() > 0
