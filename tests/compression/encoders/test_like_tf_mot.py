"""The stages behave as TF-MOT's do, and as its recorded runs show."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from jarilo.compression import tensor_encoding as te
from tests.compression.encoders.eager import chain, round_trip

RUNS = np.load(Path(__file__).parents[1] / "encoding.npz")
STATS = [json.loads(run) for run in RUNS["stats"]]
TRIALS = 60


def assert_like(values, run, measure):
    allowed = 5 * run[f"{measure}_std"] * math.sqrt(1 / run["trials"] + 1 / len(values))
    assert abs(np.mean(values) - run[measure]) < allowed


@pytest.mark.usefixtures("seeded")
@pytest.mark.parametrize("run", [run for run in STATS if "mse" in run])
def test_quantizers_err_as_the_librarys_do(run):
    x, kind = RUNS[f"input.{run['input']}"], run["encoder"]
    make = te.PRNGUniformQuantization if kind == "prng_uniform_stage" else getattr(te, kind)
    encoder = te.as_simple_encoder(make(run["bits"]), x)
    messages = [encoder.encode(x)[0] for _ in range(TRIALS)]
    errors = np.array([encoder.decode(message) for message in messages], float) - x
    assert_like(np.square(errors).mean(axis=1), run, "mse")
    assert np.square(errors.mean(axis=0)).mean() == pytest.approx(run["mse"] / TRIALS, rel=0.3)
    # A rotation's seed has 8 bytes here, and 16 there.
    saved = 8 * (kind == "hadamard_quantization")
    assert sum(part.nbytes for part in messages[0].values()) == run["message_bytes"] - saved


@pytest.mark.usefixtures("seeded")
@pytest.mark.parametrize("run", [run for run in STATS if "max_abs" in run])
def test_rotations_flatten_as_the_librarys_do(run):
    x = RUNS[f"input.{run['input']}"]
    settings = {
        key: run[key] for key in run.keys() & {"num_iters", "eta", "delta", "last_iter_clip"}
    }
    encoder = chain(te.KashinHadamard(**settings) if settings else te.Hadamard())
    encodings, decodings = zip(*(round_trip(encoder, x) for _ in range(TRIALS)), strict=True)
    rotated = np.concatenate([values for encoded in encodings for values in encoded.values()])
    assert rotated.shape == (TRIALS, run["encoded_size"])
    assert_like(np.abs(rotated).max(axis=1), run, "max_abs")
    errors = np.linalg.norm(np.array(decodings) - x, axis=1) / np.linalg.norm(x)
    if run["rel_error"] < 1e-6:
        assert errors.mean() < 1e-6
    else:
        assert_like(errors, run, "rel_error")


@pytest.mark.parametrize(
    ("stage", "outputs", "commutes", "needs_shape"),
    [
        (te.Identity(), "*identity_values", True, False),
        (te.Flatten(), "*flattened_values", True, True),
        (te.Hadamard(), "*hadamard_values", True, True),
        (te.UniformQuantization(), "*quantized_values min_max", False, False),
        (te.UniformQuantization(min_max=np.array([0, 9])), "*quantized_values", True, False),
        (te.Bitpacking(input_bits=4), "bitpacked_values", False, True),
        (te.KashinHadamard(), "*kashin_hadamard_values", True, True),
        (te.PRNGUniformQuantization(), "*quantized_values seed min_max", False, False),
        (te.PerChannelUniformQuantization(), "*quantized_values min_max", False, True),
        (te.PerChannelPRNGUniformQuantization(), "*quantized_values seed min_max", False, True),
        (te.ClipByNorm(clip_norm=20), "*clipped_values", True, False),
        (te.ClipByValue(clip_value_min=0, clip_value_max=9), "*clipped_values", True, False),
        (te.SplitBySmallValue(), "*indices *non_zero_floats", False, True),
        (te.DifferenceBetweenIntegers(), "*difference_between_integers", False, False),
    ],
    ids=str,
)
def test_the_thirteen_stages(stage, outputs, commutes, needs_shape):
    x = np.array([1, 0, 3, 9, 4], np.int32 if stage.takes_integers else np.float32)
    encoded, decoded = round_trip(chain(stage), x)
    assert {"*" * (key in stage.compressible_tensors_keys) + key for key in encoded} == {
        *outputs.split()
    }
    assert (stage.commutes_with_sum, stage.decode_needs_input_shape) == (commutes, needs_shape)
    assert decoded.dtype == x.dtype
    np.testing.assert_allclose(decoded, x, atol=9 / 255)


def test_bitpacking_has_the_librarys_layout():
    encoded, _ = round_trip(chain(te.Bitpacking(8)), np.float32([1, 2, 3, 171]))
    assert encoded["bitpacked_values"].tolist() == [[0x0B030201], [0x0A]]
