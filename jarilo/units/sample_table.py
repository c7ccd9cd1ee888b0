"""SampleTable: the loader's inputs or targets, and how a minibatch is taken from them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.encoding import Normalizer
from jarilo.devices import Array, Launch, Program


class SampleTable:
    """The samples of all splits. A served value is (stored - mean) * scale.

    Bytes stay bytes. Anything else is normalized on the host, where float64 keeps its digits.
    """

    def __init__(
        self, parts: list[NDArray[Any]], normalizer: Normalizer, dtype: np.dtype[Any]
    ) -> None:
        self.shape, self.dtype = parts[0].shape[1:] or (1,), dtype
        if not all(part.dtype == np.uint8 for part in parts):
            parts = [normalizer.apply(part, dtype) for part in parts]
            normalizer = Normalizer.dividing(1)
        self.stored = Array.zeros((sum(map(len, parts)), *self.shape), parts[0].dtype)
        np.concatenate([part.reshape(-1, *self.shape) for part in parts], out=self.stored.mem)
        self.mean = Array(self.per_value(normalizer.mean))
        self.scale = Array(self.per_value(1 / normalizer.deviation))

    @property
    def stored_type(self) -> str:
        return "unsigned char" if self.stored.dtype == np.uint8 else "real"

    def per_value(self, per_channel: NDArray[Any]) -> NDArray[Any]:
        return np.broadcast_to(per_channel, self.shape).astype(self.dtype)

    def gather(self, chosen: NDArray[Any], moves: Array, minibatch: Array) -> None:
        """Fill `minibatch` on the host. `moves` may be empty."""
        samples = self.stored.mem[chosen]
        if moves:
            samples = _moved(samples, moves.mem[: len(chosen)])
        minibatch.mem[: len(chosen)] = (samples - self.mean.mem) * self.scale.mem
        minibatch.mem[len(chosen) :] = 0

    def plan_gather(
        self, program: Program, indices: Array, moves: Array, minibatch: Array
    ) -> Launch:
        common = self.stored, 0, indices, self.mean, self.scale, minibatch, indices.size
        groups = program.groups_for(minibatch.size)
        if not moves:
            return program.plan("gather", *common, self.mean.size, groups=groups)
        height, width, channels = (*self.shape, 1)[:3]
        places = np.arange(width * channels, dtype=np.int32).reshape(width, channels)
        image = places.size, height, channels, moves, Array([places, places[::-1]])
        return program.plan("gather_moved", *common, *image, groups=groups)


def _moved(images: NDArray[Any], moves: NDArray[Any]) -> NDArray[Any]:
    """Each image flipped from left to right, and then shifted, as its row of `moves` says."""
    count, height, width = images.shape[:3]
    flip, down, right = moves.T[..., np.newaxis, np.newaxis]
    y, x = np.arange(height)[:, np.newaxis] - down, np.arange(width) - right
    is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    x = np.where(flip, width - 1 - x, x)
    moved = images[np.arange(count)[:, np.newaxis, np.newaxis], y % height, x % width]
    moved[~is_inside] = 0
    return moved
