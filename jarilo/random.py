"""All of Jarilo's randomness: Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011).

A counter-based generator has no state to save, and gives a kernel the same numbers as the host.
The key is the seed. The counter is (block, tensor, step, purpose), and a block is four words.
"""

import math
import operator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_SEED = 2**64 - 1

_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_FEW_BLOCKS = 64
_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)


class Purpose(IntEnum):
    """Keeps the streams of one seed apart. Stored runs and messages depend on these values."""

    WEIGHTS = 1
    SHUFFLE = 2
    CODEC = 3
    COIN = 4
    DROPOUT = 5
    POOLING = 6
    AUGMENTATION = 7
    SPLIT = 8


def philox(seed: int, *counter: ArrayLike) -> NDArray[np.uint32]:
    """The four words of each counter, along a new last axis. The counter's parts broadcast."""
    seed = operator.index(seed)  # One of numpy's integers would overflow below.
    a, b, c, d = np.broadcast_arrays(*(np.asarray(part, np.uint64) for part in counter))
    for turn in range(10):
        low_key = np.uint64((seed + turn * _KEY_STEPS[0]) & 0xFFFFFFFF)
        high_key = np.uint64(((seed >> 32) + turn * _KEY_STEPS[1]) & 0xFFFFFFFF)
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, c = (second >> _HALF) ^ b ^ low_key, (first >> _HALF) ^ d ^ high_key
        b, d = second & _LOW, first & _LOW
    return np.stack([a, b, c, d], axis=-1).astype(np.uint32)


def _few_blocks(seed: int, blocks: NDArray[Any], *rest: int) -> NDArray[np.uint32]:
    """`philox`, flat, on Python's integers with 64 bits a block: numpy's calls would cost more."""
    seed, size = operator.index(seed), 8 * blocks.size
    ones = int.from_bytes((1).to_bytes(8, "little") * blocks.size, "little")
    low, a = ones * 0xFFFFFFFF, int.from_bytes(blocks.astype("<u8").tobytes(), "little")
    b, c, d = (ones * (int(part) & 0xFFFFFFFF) for part in rest)
    for turn in range(10):
        low_key = ones * ((seed + turn * _KEY_STEPS[0]) & 0xFFFFFFFF)
        high_key = ones * (((seed >> 32) + turn * _KEY_STEPS[1]) & 0xFFFFFFFF)
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = (second >> 32 & low) ^ b ^ low_key, (first >> 32 & low) ^ d ^ high_key
        b, d = second & low, first & low
    pairs = (a | b << 32).to_bytes(size, "little") + (c | d << 32).to_bytes(size, "little")
    return np.frombuffer(pairs, "<u8").reshape(2, -1).T.copy().view("<u4").ravel()


@dataclass(frozen=True)
class Stream:
    """A fixed sequence of random words. Every method reads it from its start."""

    seed: int
    purpose: Purpose
    step: int = 0
    tensor: int = 0
    first_block: int = 0

    def words(self, count: int) -> NDArray[np.uint32]:
        blocks = self.first_block + np.arange(-(-count // 4))
        if blocks.size <= _FEW_BLOCKS:
            return _few_blocks(self.seed, blocks, self.tensor, self.step, self.purpose)[:count]
        return philox(self.seed, blocks, self.tensor, self.step, self.purpose).ravel()[:count]

    def uniform(self, count: int) -> NDArray[np.float32]:
        """Multiples of 2^-24 in [0, 1), which every float type holds exactly."""
        return (self.words(count) >> 8).astype(np.float32) * np.float32(2.0**-24)

    def normal(self, count: int) -> NDArray[np.float64]:
        """By Box and Muller. Only the host draws these: devices round `log` and `cos` their way."""
        radius, angle = (self.words(2 * count).reshape(count, 2).T + 0.5) * 2.0**-32
        return np.sqrt(-2 * np.log(radius)) * np.cos(2 * math.pi * angle)

    def permutation(self, count: int) -> NDArray[Any]:
        high, low = self.words(2 * count).reshape(count, 2).T.astype(np.uint64)
        return np.argsort(high << _HALF | low, kind="stable")
