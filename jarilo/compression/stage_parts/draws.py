"""The uniform draws that round values, as in draws.inc.

A word of Philox for each value would cost more than all the rest of a quantizer. So 1,024 values
share 128 words, by the tabulation of Thorup and Zhang (2012). Any five draws are still independent,
which leaves every mean and variance as it is.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jarilo.compression.params import Params
from jarilo.random import Stream

_SIDE = 32  # of a tile


def own_draws(params: Params) -> Stream:
    """Params that name no sender may be shared by many, so each call then draws afresh."""
    if "sender" in params:
        return params.own
    return Params(seed=np.random.default_rng().integers(2**63)).own


def uniforms_like(x: NDArray[Any], draws: Stream) -> NDArray[np.float32]:
    """Multiples of 2^-24 in [0, 1)."""
    tiles = -(-x.size // _SIDE**2)
    words = (draws.words(tiles * 4 * _SIDE) >> 8).astype(np.int32).reshape(tiles, 4 * _SIDE)
    rows, columns, diagonals, _ = np.split(words, [_SIDE, 2 * _SIDE, -1], axis=1)
    bits = rows[:, :, None] ^ columns[:, None, :] ^ sliding_window_view(diagonals, _SIDE, axis=1)
    return (bits.ravel()[: x.size].astype(np.float32) * np.float32(2.0**-24)).reshape(x.shape)


def round_at_random(z: NDArray[Any], draws: Stream) -> NDArray[Any]:
    """To a whole number, with no bias."""
    below = np.floor(z)
    return np.asarray(below + (uniforms_like(z, draws) < z - below))
