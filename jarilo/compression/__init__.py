"""Gradient compression that makes real messages. See docs/compression.md and docs/codecs.md.

`tensor_encoding` has all of TF-MOT's vocabulary, and `marina` has MARINA's.
"""

from jarilo.compression import marina, tensor_encoding
from jarilo.compression.codec import Codec
from jarilo.compression.conformance import check_stage
from jarilo.compression.exchange import Exchange
from jarilo.compression.stage import AdaptiveStage, Stage, StateAggregationMode
from jarilo.compression.tensor_encoding import (
    Bitpacking,
    ClipByNorm,
    ClipByValue,
    DifferenceBetweenIntegers,
    EncoderComposer,
    Flatten,
    Hadamard,
    Identity,
    KashinHadamard,
    PerChannelPRNGUniformQuantization,
    PerChannelUniformQuantization,
    PRNGUniformQuantization,
    SplitBySmallValue,
    UniformQuantization,
    hadamard_quantization,
    uniform_quantization,
)
from jarilo.compression.wire.outputs import Codes, Integers, Positions, Values

__all__ = [
    "AdaptiveStage",
    "Bitpacking",
    "ClipByNorm",
    "ClipByValue",
    "Codec",
    "Codes",
    "DifferenceBetweenIntegers",
    "EncoderComposer",
    "Exchange",
    "Flatten",
    "Hadamard",
    "Identity",
    "Integers",
    "KashinHadamard",
    "PRNGUniformQuantization",
    "PerChannelPRNGUniformQuantization",
    "PerChannelUniformQuantization",
    "Positions",
    "SplitBySmallValue",
    "Stage",
    "StateAggregationMode",
    "UniformQuantization",
    "Values",
    "check_stage",
    "hadamard_quantization",
    "marina",
    "tensor_encoding",
    "uniform_quantization",
]
