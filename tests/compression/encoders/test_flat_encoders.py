"""SimpleEncoder and GatherEncoder."""

import numpy as np
import pytest

from jarilo.compression import tensor_encoding as te
from tests.compression.encoders.eager import X, chain, gathered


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
