"""Composers and Encoders, and their way into a Codec."""

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.compression import Codec, Exchange
from jarilo.compression import tensor_encoding as te
from tests.compression.encoders.eager import X, added, chain, round_trip


def test_a_composer_returns_the_new_node_and_makes_from_it_down():
    middle = te.EncoderComposer(te.Hadamard())
    leaf = middle.add_child(te.UniformQuantization(3), "hadamard_values")
    root = middle.add_parent(te.ClipByNorm(2), "clipped_values")
    assert [Codec(node.make()).spec for node in (leaf, middle, root)] == [
        "uniform(3)",
        "hadamard(block=inf) | uniform(3)",
        "clip_norm(2.0) | hadamard(block=inf) | uniform(3)",
    ]
    for error, cause, misuse in [
        (KeyError, "taken", lambda: middle.add_child(te.Identity(), "hadamard_values")),
        (KeyError, "not 'min_max'", lambda: leaf.add_child(te.Identity(), "min_max")),
        (KeyError, "no output", lambda: leaf.add_parent(te.Bitpacking(3), "bitpacked_values")),
        (TypeError, "expected a stage", lambda: te.EncoderComposer("hadamard")),
        (TypeError, "expected a stage", lambda: leaf.add_child(te.Identity, "quantized_values")),
        (ValueError, "two numbers", lambda: te.UniformQuantization(8, [1])),
        (ValueError, "bits", lambda: te.uniform_quantization(17)),
    ]:
        with pytest.raises(error, match=cause) as caught:
            misuse()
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
        (te.KashinHadamard(), "kashin"),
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
    for cause, misuse in {
        "NaN": lambda: encoder.encode([1, 2, np.nan], encoding),
        "cannot encode int": lambda: encoder.encode([1, 2, 7], encoding),
        "record of params": lambda: encoder.encode(X, (encoding, decoding)),
        "record of state": lambda: encoder.get_params(te.identity().initial_state()),
        "lacks min_max": lambda: encoder.decode({"values": {}}, decoding, shapes),
        "num_summands": lambda: encoder.decode_after_sum(encoded, decoding, 0, shapes),
    }.items():
        with pytest.raises(JariloError, match=cause):
            misuse()
