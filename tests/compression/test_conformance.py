"""check_stage passes our stages, and finds planted faults. Users' slips get clear errors."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from jarilo import JariloError, open_device
from jarilo.compression import Codec, Codes, Stage, Values, check_stage
from jarilo.compression.spec import parse
from jarilo.compression.stage import RESERVED, STAGES
from jarilo.compression.stages import EXAMPLES
from jarilo.compression.stages.identity import Identity
from tests.compression.own_stages import own_names  # noqa: F401

# These need another stage before them.
FOLLOWERS = {"bitpack(8)", "difference", "pack_indices"}
SPECS = [
    *(spec for spec in EXAMPLES if spec not in FOLLOWERS),
    *("clip_norm(2)", "clip_value(-1, 0.5)", "split_small(0.5)", "whole | bitpack(4)"),
    *("split_small(0.5)[indices: difference] | sign", "uniform(3, stochastic=false)"),
    *("uniform(4, lo=-3, hi=3)", "uniform(2, per_channel=true)", "dither(3, norm=natural)"),
    *("natural_dither(3, p=2)", "hadamard | uniform(4)", "kashin | uniform(2)"),
    *("topk(0.2) | qsgd(4)", "randk(0.5) | natural", "clip_norm(3) | hadamard | randk(0.5)"),
]


@pytest.mark.parametrize("spec", SPECS)
def test_our_stages_pass(spec):
    checks, codec = check_stage(spec, trials=100), Codec(spec)
    assert ("bias" in checks) == codec.is_unbiased
    assert ("bound" in checks) == ((codec.omega(60), codec.alpha(60)) != (None, None))


def test_every_stage_of_ours_is_checked():
    ours = STAGES.keys() & RESERVED
    assert ours <= {stage.name for spec in SPECS for stage in parse(spec).stages()}


def test_a_mean_that_takes_too_many_trials_is_not_checked():
    assert not {"bias", "bound"} & set(check_stage("bernoulli(0.0001)"))


def half_at_random(**changes):
    """A sound stage that keeps each value, doubled, with a chance of one half; with changes."""

    def encode(self, x, params):
        return {"kept": 2 * x * (params.own.uniform(x.size) < 0.5)}

    members = {
        "name": "mine",
        "is_biased": False,
        "error_bound": lambda self, size: 1.0,
        "outputs": lambda self, shape: {"kept": Values(shape)},
        "encode": encode,
        "decode": lambda self, encoded, params, num_summands=None, shape=None: encoded["kept"],
    }
    members = {key: value for key, value in (members | changes).items() if value is not None}
    return dataclass(frozen=True)(type(Stage)("Mine", (Stage,), members))


def encoding(function):
    return {"encode": lambda self, x, params: {"kept": function(x, params)}}


def decoding(function):
    def decode(self, encoded, params, num_summands=None, shape=None):
        return function(encoded["kept"])

    return {"decode": decode}


def remembering():
    peaks = []

    def encode(x, params):
        peaks.append(np.abs(x).max() or 1)
        return x / peaks[-1]

    return encoding(encode) | decoding(lambda kept: kept * peaks[-1])


def by_the_seed_alone(x, params):
    return 2 * x * (np.random.default_rng(params["seed"]).random(x.size) < 0.5)


FAULTS = {
    "bias: .* come back times 0.8": decoding(lambda kept: 0.85 * kept),
    "bias: .* normal values is off by": decoding(lambda kept: np.roll(kept, 1) / 2 + kept),
    "bias: .* draw from params.own": encoding(by_the_seed_alone),
    "bound: .* error_bound says 0.8": {"error_bound": lambda self, size: 0.8},
    "round trip: .* does not point": decoding(np.negative) | {"is_biased": True},
    "round trip: one seed gives two": encoding(lambda x, _: x + np.random.random()),
    "round trip: a message decodes in two ways": remembering(),
    "round trip: raises ValueError: .*read-only": encoding(lambda x, _: np.negative(x, out=x)),
    "commuting with sum": {"commutes_with_sum": True} | decoding(np.cbrt),
    "error feedback: .* the residual would grow": {"contracts_unaided": True}
    | encoding(lambda x, params: 3 * x * (params.own.uniform(x.size) < 1 / 3)),
    "edge inputs: zeros: decodes to NaN": encoding(lambda x, _: x / x.max() * x.max()),
    "edge inputs: zeros: does not decode to zeros": decoding(lambda kept: kept + 1e-30),
    "edge inputs: values near 1e25": encoding(lambda x, _: np.sqrt(x * x) * np.sign(x)),
    "edge inputs: at a scale of 1e-25": {"error_bound": lambda self, size: 0.5}
    | encoding(lambda x, _: x / (np.abs(x).max() + 1e-12) * np.abs(x).max()),
    "edge inputs: a scalar: raises IndexError": encoding(lambda x, _: x + 0 * x[1]),
}


def test_the_stage_without_a_fault_passes():
    assert check_stage(half_at_random()()) == [
        *("round trip", "bias", "bound", "error feedback", "edge inputs")
    ]


@pytest.mark.parametrize("report", FAULTS)
def test_a_planted_fault_is_reported(report):
    with pytest.raises(JariloError, match=f"(?s)^mine fails its check:.*\n  {report}"):
        check_stage(half_at_random(**FAULTS[report])(), trials=100)


@pytest.mark.parametrize(
    ("broken", "report"), [("plan_encode", "its message"), ("plan_decode", "it decodes")]
)
def test_kernels_that_differ_from_numpy_are_reported(broken, report):
    members = {"name": "lazy", "can_replace": False, broken: lambda self, slot, values: []}
    lazy = dataclass(frozen=True)(type(Stage)("Lazy", (Identity,), members))
    device = open_device("ocl")
    assert check_stage("identity", device, trials=100)[-1].startswith("agreement of")
    with pytest.raises(JariloError, match=f"with numpy: {report}"):
        check_stage(lazy(), device, trials=100)


MISUSES = {
    'needs a name for specs: add name = "mine"': {"name": None},
    "the name topk is Jarilo's": {"name": "topk"},
    "the name none is Jarilo's": {"name": "none"},
    "letters, digits and underscores, not 'my-stage'": {"name": "my-stage"},
    "write it without a type": {"__annotations__": {"name": str}},
    "Mine must define outputs$": {"outputs": None},
    r"decode\(self, encoded, params, num_summands=None, shape=None\)": {
        "decode": lambda self, encoded, params: encoded["kept"]
    },
    r"encode\(self, x, params\)": {"encode": lambda self, x: {"kept": x}},
    "must return a dictionary of Values": {"outputs": lambda self, shape: {"kept": shape}},
    r"a tuple of some of its outputs \(kept\)": {"compressible_tensors_keys": "kept"},
    "is_biased of mine must be True, False or a @property": {"is_biased": lambda self: False},
    "encode must return a dictionary of kept": {"encode": lambda self, x, params: {"other": x}},
    "kept has 2 values, and `outputs` says 3": encoding(lambda x, _: x[1:]),
    "decodes 2 values, not 3": decoding(lambda kept: kept[1:]),
    "codes of 1 bits lie from 0 to 1": {"outputs": lambda self, shape: {"kept": Codes(shape, 1)}}
    | encoding(lambda x, _: x),
}


@pytest.mark.parametrize("advice", MISUSES)
def test_a_misuse_is_refused_with_advice(advice):
    with pytest.raises(JariloError, match=advice):
        kind = half_at_random(**MISUSES[advice])
        Codec(getattr(kind, "name", None) or kind())([1.0, 2.0, 3.0])


def test_a_missing_decorator_is_named():
    class Mine(half_at_random()):
        name = "mine"
        bits: int

    for codec in "mine(3)", Mine():
        with pytest.raises(JariloError, match=r"Mine needs @dataclass\(frozen=True\)"):
            Codec(codec)


def test_a_stage_may_be_defined_again():
    half_at_random()
    half_at_random(error_bound=lambda self, size: math.pi)
    assert Codec("mine").omega(5) == math.pi
