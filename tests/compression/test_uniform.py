"""uniform, prng_uniform and bitpack, against stored runs of TF-MOT."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jarilo import JariloError
from jarilo.compression import Codec
from jarilo.compression.params import Params
from jarilo.compression.stages.bitpack import Bitpack
from jarilo.compression.stages.uniform import PRNGUniform, Uniform

with np.load(Path(__file__).with_name("encoding.npz")) as file:
    RUNS = dict(file)
HEADER = 40
ALONE = Params(seed=0)


def runs(*kinds):
    cases = [case for case in map(json.loads, RUNS["cases"]) if case["kind"] in kinds]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


def field(case, name):
    return RUNS[f"{case['name']}.{name}"]


def nearest(case):
    lo, hi = case.get("min_max") or (None, None)
    return Uniform(case["bits"], False, lo, hi, per_channel=case["kind"] == "per_channel")


@runs("uniform", "per_channel")
def test_it_repeats_tfmot_exactly(case):
    stage, x = nearest(case), field(case, "x")
    encoded = stage.encode(x, ALONE)
    assert set(encoded) == {"quantized_values", *([] if case.get("min_max") else ["min_max"])}
    for name, found in {**encoded, "decoded": stage.decode(encoded, ALONE, shape=x.shape)}.items():
        assert_array_equal(found, field(case, name), strict=True)


@runs("uniform", "per_channel")
def test_kernels_choose_the_codes_of_tfmot(kernel_device, case):
    spec = str(nearest(case))
    message = Codec(spec, kernel_device).encode(field(case, "x"))
    assert_array_equal(Codec(spec).decode(message), field(case, "decoded"))


@runs("uniform_sum")
def test_codes_on_a_fixed_range_may_be_summed(case):
    stage, rows = nearest(case), field(case, "x")
    assert stage.commutes_with_sum
    assert not Uniform(4).commutes_with_sum
    summed = sum(stage.encode(row, ALONE)["quantized_values"] for row in rows)
    assert_array_equal(summed, field(case, "summed"))
    decoded = stage.decode({"quantized_values": summed}, ALONE, num_summands=len(rows))
    assert_array_equal(decoded, field(case, "decoded"))


STAGES = {"uniform_quantization": Uniform, "prng_uniform_stage": PRNGUniform}


@pytest.mark.parametrize(
    "stats", [stats for stats in map(json.loads, RUNS["stats"]) if stats["encoder"] in STAGES]
)
def test_random_rounding_errs_as_much_as_in_tfmot(stats):
    stage, x, count = STAGES[stats["encoder"]](stats["bits"]), RUNS[f"input.{stats['input']}"], 200
    senders = [Params(seed=1, sender=sender) for sender in range(count)]
    errors = np.array([stage.decode(stage.encode(x, own), ALONE) - x for own in senders])
    allowed = 5 * stats["mse_std"] * math.sqrt(2 / count)
    assert np.square(errors).mean() == pytest.approx(stats["mse"], abs=allowed)
    assert np.square(errors.mean(axis=0)).mean() == pytest.approx(stats["mse"] / count, rel=0.25)


@pytest.mark.parametrize("stage", [Uniform(2), PRNGUniform(2)])
def test_workers_that_share_their_params_round_independently(stage):
    first, second = (stage.encode(RUNS["input.gauss"], ALONE) for _ in range(2))
    assert np.mean(first["quantized_values"] != second["quantized_values"]) > 0.2


def test_float16_has_room_for_16_bits():
    x, stage = np.float16([-60000, 0.5, 60000]), Uniform(16)
    np.testing.assert_allclose(stage.decode(stage.encode(x, ALONE), ALONE), x, rtol=0, atol=2)


@pytest.mark.parametrize("shape", [(40_001, 1), (700, 3), (33, 1030), (2, 5, 7), (9,)])
def test_kernels_find_the_range_of_each_channel(kernel_device, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    x.flat[-1], columns = 9, x.reshape(-1, shape[-1])
    message = Codec("uniform(1, per_channel=true)", kernel_device).encode(x)
    floats = np.frombuffer(message, np.float32)[: -math.ceil(x.size / 32)]
    assert_array_equal(floats[-2 * shape[-1] :].reshape(2, -1), [columns.min(0), columns.max(0)])


@runs("bitpack")
def test_the_28_bit_layout_is_that_of_tfmot(case):
    stage, x = Bitpack(case["bits"], word_bits=28), field(case, "x").astype(np.float32)
    encoded = stage.encode(x, ALONE)
    assert list(encoded) == ["bitpacked_values"]
    assert_array_equal(encoded["bitpacked_values"], field(case, "bitpacked_values"), strict=True)
    assert_array_equal(stage.decode(encoded, ALONE, shape=x.shape), x, strict=True)


def test_every_width_is_packed_densely(device):
    for bits in range(1, 17):
        codes = np.random.default_rng(bits).integers(2**bits, size=1024 + 5 * bits)
        codec = Codec(f"bitpack({bits})", device)
        message = codec.encode(codes.astype(np.float32))
        stream = sum(code << index * bits for index, code in enumerate(codes.tolist()))
        assert message[HEADER:] == stream.to_bytes(4 * math.ceil(codes.size * bits / 32), "little")
        assert_array_equal(codec.decode(message), codes)


@pytest.mark.parametrize("word_bits", [28, 32])
@pytest.mark.parametrize("x", [np.zeros((0, 2), "f"), np.float16([[7, 0]]), np.float64([1, 2, 3])])
def test_bitpack_alone_restores_shape_and_type(x, word_bits):
    stage = Bitpack(3, word_bits)
    assert_array_equal(stage.decode(stage.encode(x, ALONE), ALONE, shape=x.shape), x, strict=True)


@pytest.mark.parametrize("spec", ["bitpack(8)", "bitpack(8, word_bits=28)"])
def test_bitpack_refuses_what_it_cannot_hold(device, spec):
    codec = Codec(spec, device)
    for misfit in 256, -1, 0.5, 1e30:
        with pytest.raises(JariloError, match="whole numbers from 0 to 255"):
            codec.encode(np.float32([0, 3, misfit]))
    assert_array_equal(codec.decode(codec.encode(np.float32([0, 3, 255]))), [0, 3, 255])


def test_bitpack_alone_refuses_integers_and_a_wrong_shape():
    with pytest.raises(TypeError, match="takes floats"):
        Bitpack(8).encode(np.arange(3), ALONE)
    with pytest.raises(JariloError, match="into 2 words, not 1"):
        Bitpack(8).decode(Bitpack(8).encode(np.ones(3), ALONE), ALONE, shape=(5,))
