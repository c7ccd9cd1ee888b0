"""A subclass of a built-in stage runs its own numpy code on every backend."""

import numpy as np
import pytest

from jarilo.compression import Codec, Exchange, stage
from jarilo.compression.spec import parse
from jarilo.compression.stages import EXAMPLES

X = np.random.default_rng(0).normal(size=(12, 10)).astype(np.float32)


@pytest.fixture(autouse=True)
def own_names_are_forgotten():
    known = dict(stage.STAGES)
    yield
    stage.STAGES.clear()
    stage.STAGES.update(known)


def halving(spec, method):
    """The spec of a stage like that of `spec`, whose results are half as large."""
    base = type(parse(spec).stage)

    def encode(self, x, params):
        return base.encode(self, x / 2, params)

    def decode(self, *arguments, **keywords):
        return base.decode(self, *arguments, **keywords) / 2

    code = {"encode": encode, "decode": decode}[method]
    type("Halving", (base,), {"name": "halving", method: code, "__module__": __name__})
    return spec.replace(base.name, "halving")


@pytest.mark.parametrize("method", ["encode", "decode"])
@pytest.mark.parametrize("spec", ["sign", "topk(7)", "fp16", "identity", "powersgd(2)"])
def test_in_a_codec(device, spec, method):
    plain, own = (Codec(x, device) for x in (spec, halving(spec, method)))
    expected = plain.decode(plain.encode(X, seed=1)) / 2
    np.testing.assert_allclose(own.decode(own.encode(X, seed=1)), expected, atol=1e-5)


@pytest.mark.parametrize("method", ["encode", "decode"])
@pytest.mark.parametrize("spec", ["identity", "randk(7)", "powersgd(2)"])
def test_in_a_sum_that_need_not_decode_each_message(spec, method):
    plain, own = (
        Exchange(x, feedback="none", workers=2).step([X, X]) for x in (spec, halving(spec, method))
    )
    assert np.linalg.norm(own) < 0.75 * np.linalg.norm(plain)


@pytest.mark.parametrize("spec", EXAMPLES)
def test_every_stage_of_ours_has_kernels(spec):
    follows = "split_small[indices: {}]" if spec in ("difference", "pack_indices") else "{}"
    assert all(each.has_kernels for each in parse(follows.format(spec)).stages())


def test_a_subclass_that_overrides_no_code_keeps_its_kernels():
    class Renamed(type(parse("sign").stage)):
        name = "renamed"

        def error_bound(self, size):
            return 1.0

    assert Renamed().has_kernels


@pytest.mark.parametrize("method", ["encode", "decode"])
def test_no_stage_keeps_kernels_that_would_ignore_an_override(method):
    for base in list(stage.STAGES.values()):
        kind = type("Own", (base,), {method: lambda *_: None, "__module__": __name__})
        assert not object.__new__(kind).has_kernels, base
