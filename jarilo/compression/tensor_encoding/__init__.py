"""The vocabulary of `tensor_encoding` in TensorFlow Model Optimization 0.8.1, on Jarilo's stages.

A stage has that library's name without "EncodingStage", and its arguments and defaults.
"""

import math
from collections.abc import Sequence

import numpy as np

from jarilo.compression.stage import Stage, StateAggregationMode
from jarilo.compression.stages import bitpack, clip, hadamard, uniform
from jarilo.compression.stages.identity import Flatten, Identity
from jarilo.compression.stages.indices import DifferenceBetweenIntegers
from jarilo.compression.stages.kashin import Kashin as KashinHadamard
from jarilo.compression.stages.split_small import SplitBySmallValue
from jarilo.compression.tensor_encoding.composer import EncoderComposer, as_encoder
from jarilo.compression.tensor_encoding.encoder import Encoder, EncoderKeys
from jarilo.compression.tensor_encoding.flat_encoders import (
    GatherEncoder,
    SimpleEncoder,
    TensorSpec,
)
from jarilo.errors import JariloValueError

__all__ = [
    "Bitpacking",
    "ClipByNorm",
    "ClipByValue",
    "DifferenceBetweenIntegers",
    "Encoder",
    "EncoderComposer",
    "EncoderKeys",
    "Flatten",
    "GatherEncoder",
    "Hadamard",
    "Identity",
    "KashinHadamard",
    "PRNGUniformQuantization",
    "PerChannelPRNGUniformQuantization",
    "PerChannelUniformQuantization",
    "SimpleEncoder",
    "SplitBySmallValue",
    "StateAggregationMode",
    "TensorSpec",
    "UniformQuantization",
    "as_encoder",
    "as_gather_encoder",
    "as_simple_encoder",
    "hadamard_quantization",
    "identity",
    "uniform_quantization",
]


def Hadamard() -> Stage:
    """It pads to a power of two and rotates the whole. The spec `hadamard` works in blocks."""
    return hadamard.Hadamard(block=math.inf)


def UniformQuantization(
    bits: int = 8, min_max: Sequence[float] | None = None, stochastic: bool = True
) -> Stage:
    ends = np.array((None, None) if min_max is None else min_max, object)
    if ends.shape != (2,):
        raise JariloValueError(f"min_max must be two numbers, not {min_max!r}")
    return uniform.Uniform(bits, stochastic, *ends)


def PerChannelUniformQuantization(bits: int = 8, stochastic: bool = True) -> Stage:
    return uniform.Uniform(bits, stochastic, per_channel=True)


def PRNGUniformQuantization(bits: int = 8) -> Stage:
    return uniform.PRNGUniform(bits)


def PerChannelPRNGUniformQuantization(bits: int = 8) -> Stage:
    return uniform.PRNGUniform(bits, per_channel=True)


def Bitpacking(input_bits: int, word_bits: int = 28) -> Stage:
    """After a quantizer, a Codec leaves it out and packs the codes densely."""
    return bitpack.Bitpack(input_bits, word_bits)


def ClipByNorm(clip_norm: float) -> Stage:
    return clip.ClipByNorm(clip_norm)


def ClipByValue(clip_value_min: float, clip_value_max: float) -> Stage:
    return clip.ClipByValue(clip_value_min, clip_value_max)


def identity() -> Encoder:
    return _chain(Identity())


def uniform_quantization(bits: int) -> Encoder:
    """A Codec of it is that of "uniform(bits)"."""
    return _chain(Flatten(), UniformQuantization(bits), Bitpacking(bits))


def hadamard_quantization(bits: int) -> Encoder:
    """A Codec of it is that of "hadamard(block=inf) | uniform(bits)"."""
    return _chain(Flatten(), Hadamard(), UniformQuantization(bits), Bitpacking(bits))


as_simple_encoder, as_gather_encoder = SimpleEncoder, GatherEncoder


def _chain(first: Stage, *others: Stage) -> Encoder:
    root = node = EncoderComposer(first)
    for stage in others:
        node = node.add_child(stage, node.stage.compressible_tensors_keys[-1])
    return root.make()
