"""TF-MOT's interface: composers, encoders, and their way into a Codec."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.compression import Codec, Exchange, StateAggregationMode
from jarilo.compression import tensor_encoding as te
from tests.compression.own_stages import Normalizing, PlusOneOverN, own_names  # noqa: F401

RUNS = np.load(Path(__file__).with_name("encoding.npz"))
STATS = [json.loads(run) for run in RUNS["stats"]]
TRIALS = 60
X = np.random.default_rng(0).standard_normal((3, 5, 8)).astype(np.float32)


def chain(*stages):
    root = node = te.EncoderComposer(stages[0])
    for stage in stages[1:]:
        node = node.add_child(stage, node.stage.compressible_tensors_keys[-1])
    return root.make()


def round_trip(encoder, x):
    encoding, decoding = encoder.get_params(encoder.initial_state(x.shape))
    encoded, _, shapes = encoder.encode(x, encoding)
    return encoded, encoder.decode(encoded, decoding, shapes)


def added(parts):
    if isinstance(parts[0], dict):
        return {key: added([part[key] for part in parts]) for key in parts[0]}
    return sum(parts)


def gathered(encoder, tensors, state=None):
    encoding, before, after = encoder.get_params(state)
    messages, updates = zip(*(encoder.encode(x, encoding) for x in tensors), strict=True)
    total = added([encoder.decode_before_sum(message, before) for message in messages])
    modes = encoder.state_update_aggregation_modes
    merged = [mode.merge(own) for mode, *own in zip(modes, *updates, strict=True)]
    return encoder.decode_after_sum(total, after, len(tensors)), encoder.update_state(state, merged)


# The library's recorded runs


def assert_like(values, run, measure):

    allowed = 5 * run[f"{measure}_std"] * math.sqrt(1 / run["trials"] + 1 / len(values))
    assert abs(np.mean(values) - run[measure]) < allowed


@pytest.fixture
def seeded(monkeypatch):
    """Eager stages draw from the system's entropy."""
    source, make = np.random.default_rng(0), np.random.default_rng
    monkeypatch.setattr(
        "secrets.randbits", lambda bits: int.from_bytes(source.bytes(bits // 8), "big")
    )
    monkeypatch.setattr("numpy.random.default_rng", lambda seed=source: make(seed))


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


# Trees


def test_a_composer_returns_the_new_node_and_makes_from_it_down():
    middle = te.EncoderComposer(te.Hadamard())
    leaf = middle.add_child(te.UniformQuantization(3), "hadamard_values")
    root = middle.add_parent(te.ClipByNorm(2), "clipped_values")
    assert [Codec(node.make()).spec for node in (leaf, middle, root)] == [
        "uniform(3)",
        "hadamard(block=inf) | uniform(3)",
        "clip_norm(2.0) | hadamard(block=inf) | uniform(3)",
    ]
    for error, cause, mistake in [
        (KeyError, "taken", lambda: middle.add_child(te.Identity(), "hadamard_values")),
        (KeyError, "not 'min_max'", lambda: leaf.add_child(te.Identity(), "min_max")),
        (KeyError, "no output", lambda: leaf.add_parent(te.Bitpacking(3), "bitpacked_values")),
        (TypeError, "expected a stage", lambda: te.EncoderComposer("hadamard")),
        (TypeError, "expected a stage", lambda: leaf.add_child(te.Identity, "quantized_values")),
        (ValueError, "two numbers", lambda: te.UniformQuantization(8, [1])),
        (ValueError, "bits", lambda: te.uniform_quantization(17)),
    ]:
        with pytest.raises(error, match=cause) as caught:
            mistake()
        assert isinstance(caught.value, JariloError)


def test_only_the_leading_stages_are_decoded_after_the_sum():
    encoder = chain(te.Flatten(), te.Hadamard(), te.UniformQuantization(12), te.Identity())
    flags, record = [], encoder.commuting_structure
    while record:
        flags.append(record[te.EncoderKeys.COMMUTE])
        record = next(iter(record[te.EncoderKeys.CHILDREN].values()), None)
    assert flags == [True, True, False, False] and not encoder.fully_commutes_with_sum

    encoding, decoding = encoder.get_params(encoder.initial_state())
    senders = [encoder.encode(x, encoding) for x in X]
    parts = [encoder.decode_before_sum(encoded, decoding, own) for encoded, _, own in senders]
    assert parts[0]["flattened_values"]["hadamard_values"].shape == (1, 64)
    total = encoder.decode_after_sum(added(parts), decoding, 3, senders[0][2])
    np.testing.assert_allclose(total, X.sum(axis=0), atol=0.01)


@pytest.mark.parametrize(
    ("encoder", "spec"),
    [
        (te.identity(), "identity"),
        (te.uniform_quantization(8), "uniform(8)"),
        (te.hadamard_quantization(3), "hadamard(block=inf) | uniform(3)"),
        (
            chain(te.Flatten(), te.ClipByNorm(1), te.UniformQuantization()),
            "clip_norm(1)|uniform(8)",
        ),
        (chain(te.UniformQuantization(2), te.Flatten(), te.Bitpacking(8)), "uniform(2)"),
        (te.as_encoder("flatten | topk(3)"), "flatten | topk(3)"),
        (te.as_adaptive_encoding_stage(te.KashinHadamard()), "kashin"),
    ],
    ids=str,
)
def test_an_encoder_makes_the_messages_of_its_spec(encoder, spec):
    assert Codec(encoder).encode(X, seed=3) == Codec(spec).encode(X, seed=3)
    means = [Exchange(codec).step(list(X)) for codec in (encoder, spec)]
    np.testing.assert_array_equal(*means)


def test_a_flatten_stays_where_it_changes_the_channels():
    encoder = chain(te.Flatten(), te.PerChannelUniformQuantization())
    assert Codec(encoder).encode(X) == Codec("flatten | uniform(8, per_channel=true)").encode(X)


def test_a_tree_that_branches(device):
    root = te.EncoderComposer(te.SplitBySmallValue(0.5))
    root.add_child(te.UniformQuantization(4, stochastic=False), "non_zero_floats")
    root.add_child(te.DifferenceBetweenIntegers(), "indices")
    codec = Codec(root.make(), device)
    assert codec.spec.startswith("split_small(threshold=0.5)[indices: difference] | uniform(4,")
    np.testing.assert_allclose(codec(X), round_trip(root.make(), X)[1], atol=1e-6)


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        ((te.UniformQuantization(8), te.Bitpacking(4)), "cannot hold the 8 bits"),
        ((te.UniformQuantization(8), te.Hadamard()), "leaves no values for hadamard"),
        ((te.DifferenceBetweenIntegers(),), "takes integers"),
    ],
)
def test_a_tree_that_no_message_can_hold_is_refused(stages, cause):
    with pytest.raises(JariloError, match=cause):
        Codec(chain(*stages))


@pytest.mark.parametrize(
    "spec",
    [
        *("topk(7) | fp16", "hadamard | sign", "powersgd(8)", "split_small(1) | topk(3)"),
        *("uniform(3, stochastic=false, per_channel=true)", "split_small(9) | randk(3)"),
    ],
)
def test_a_specs_encoder_decodes_to_what_its_codec_does(spec, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 0)
    np.testing.assert_allclose(round_trip(te.as_encoder(spec), X)[1], Codec(spec)(X), atol=1e-5)


def test_bad_input_is_refused():
    encoder = te.as_encoder("randk(2) | uniform(4)")
    encoding, decoding = encoder.get_params(encoder.initial_state())
    encoded, _, shapes = encoder.encode(X, encoding)
    for cause, mistake in {
        "NaN": lambda: encoder.encode([1, 2, np.nan], encoding),
        "cannot encode int": lambda: encoder.encode([1, 2, 7], encoding),
        "record of params": lambda: encoder.encode(X, (encoding, decoding)),
        "record of state": lambda: encoder.get_params(te.identity().initial_state()),
        "lacks min_max": lambda: encoder.decode({"values": {}}, decoding, shapes),
        "num_summands": lambda: encoder.decode_after_sum(encoded, decoding, 0, shapes),
    }.items():
        with pytest.raises(JariloError, match=cause):
            mistake()


# Simple and gather encoders


def test_a_simple_message_holds_what_another_object_needs_and_no_more():
    sender, receiver = (
        te.as_simple_encoder(te.hadamard_quantization(12), te.TensorSpec(X.shape)) for _ in "ab"
    )
    message, state = sender.encode(X)
    assert state == () and sorted(message) == [
        "flattened_values/<params>/seed",
        "flattened_values/hadamard_values/min_max",
        "flattened_values/hadamard_values/quantized_values/bitpacked_values",
    ]
    np.testing.assert_allclose(receiver.decode(message), X, atol=0.01)
    for other in X[0], X.astype(float):
        with pytest.raises(ValueError, match=r"takes float32\(3, 5, 8\)"):
            sender.encode(other)
    with pytest.raises(ValueError, match="state must be a tuple of length 0"):
        sender.encode(X, (1.0,))


@pytest.mark.parametrize("spec", [te.TensorSpec((None, 3)), te.TensorSpec(None), (2, 3)])
def test_the_shape_must_be_known(spec):
    with pytest.raises(TypeError, match="fully known"):
        te.as_gather_encoder(te.identity(), spec)


def test_only_a_tree_whose_stages_all_commute_commutes_fully():
    assert te.as_gather_encoder(te.uniform_quantization(8), X).fully_commutes_with_sum is False
    fixed = te.as_gather_encoder(chain(te.Flatten(), te.UniformQuantization(12, (-4, 5))), X[0])
    assert fixed.fully_commutes_with_sum is True
    np.testing.assert_allclose(gathered(fixed, X)[0], X.sum(axis=0), atol=0.01)


def test_gathered_messages_may_vary_in_length():
    stages = te.SplitBySmallValue(0.5), te.UniformQuantization(14), te.Bitpacking(14)
    tensors = np.stack([*X, 0 * X[0]])
    total, _ = gathered(te.as_gather_encoder(chain(*stages), X[0]), tensors)
    np.testing.assert_allclose(total, (X * (np.abs(X) > 0.5)).sum(axis=0), atol=0.002)


@pytest.mark.usefixtures("seeded")
@pytest.mark.parametrize("spec", ["uniform(1)", "eden(1)", "bernoulli(0.5)", "prng_uniform(1)"])
def test_senders_with_the_same_params_draw_apart(spec):
    x = X.ravel()
    total, _ = gathered(te.as_gather_encoder(spec, x), [x] * 100)
    assert np.linalg.norm(total / 100 - x) < 0.3 * np.linalg.norm(x)


# Adaptive stages


def test_a_plain_stage_is_given_an_empty_state():
    stage = te.as_adaptive_encoding_stage(te.Flatten())
    assert te.as_adaptive_encoding_stage(Normalizing()) == Normalizing()
    assert (stage.name, stage.commutes_with_sum) == ("flatten", True)
    assert stage.initial_state() == stage.state_update_aggregation_modes == {}
    encoding, decoding = stage.get_params({})
    encoded, updates = stage.encode(X, encoding)
    assert updates == stage.update_state({}, updates) == {}
    np.testing.assert_array_equal(stage.decode(encoded, decoding, shape=X.shape), X)


def test_a_lone_sender_adds_one_over_n_and_learns_its_factor():
    x = np.array([3.0, 4.0])
    sender, receiver = (te.as_simple_encoder(chain(Normalizing(), PlusOneOverN()), x) for _ in "ab")
    state, factor = sender.initial_state(), 1
    for n in 1, 2, 3:
        message, state = sender.encode(x, state)
        np.testing.assert_allclose(message["scaled/shifted"], factor * x + 1 / n)
        np.testing.assert_allclose(receiver.decode(message), x)
        factor = 0.9 * factor + 0.1 / 5
        assert state == pytest.approx((factor, n + 1))
    assert sender.initial_state() == (1, 1)


def test_several_senders_share_a_state():
    tensors = np.array([[3.0, 4.0], [0.0, 1.0], [6.0, 0.0]])
    encoder = te.as_gather_encoder(chain(Normalizing(), PlusOneOverN()), tensors[0])
    state, factor = None, 1
    for n in 1, 2, 3:
        total, state = gathered(encoder, tensors, state)
        np.testing.assert_allclose(total, [9, 5])
        factor = 0.9**3 * factor + (1 - 0.9**3) / 4
        assert state == pytest.approx((factor, n + 1))


@pytest.mark.parametrize(
    ("mode", "merged"),
    [(1, 12), (2, 1), (3, 6), (4, [5, 1, 6])],
    ids=["SUM", "MIN", "MAX", "STACK"],
)
def test_the_four_modes(mode, merged):
    @dataclass(frozen=True)
    class Keeping(Normalizing):
        name = "keeping"

        @property
        def state_update_aggregation_modes(self):
            return {"norm": StateAggregationMode(mode)}

        def update_state(self, state, reports):
            return {"factor": reports["norm"]}

    tensors = np.array([[3.0, 4.0], [0.0, 1.0], [6.0, 0.0]])
    _, (state,) = gathered(te.as_gather_encoder(Keeping(), tensors[0]), tensors)
    assert state.tolist() == merged
