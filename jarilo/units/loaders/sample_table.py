"""SampleTable: the loader's inputs or targets, and how a minibatch is taken from them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.encoding import Normalizer
from jarilo.data.lazy import Samples, in_blocks
from jarilo.devices import Array, Device, Launch, Program


class SampleTable:
    """The samples of all splits, one after another. A served value is (stored - mean) * scale.

    Bytes stay bytes. Anything else is normalized on the host, where float64 keeps its digits.
    `stored` holds them all, or only the present minibatch if the table `is_streamed`.
    """

    def __init__(self, parts: list[Samples], normalizer: Normalizer, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = parts[0].shape[1:] or (1,), dtype
        self.stored, self.is_streamed = Array(), False
        self._parts, self._starts = parts, np.cumsum([0, *map(len, parts)])
        self._are_bytes = all(part.dtype == np.uint8 for part in parts)
        self._stored_dtype = np.dtype(np.uint8) if self._are_bytes else dtype
        self._normalizer = normalizer
        on_device = normalizer if self._are_bytes else Normalizer.dividing(1)
        self.mean = Array(self.per_value(on_device.mean))
        self.scale = Array(self.per_value(1 / on_device.deviation))

    @property
    def nbytes(self) -> int:
        """What it takes to store all the samples."""
        return sum(part.size for part in self._parts) * self._stored_dtype.itemsize

    def store_all(self, device: Device | None = None) -> None:
        """The samples go to the `device` block by block, so the host holds no second copy."""
        self.stored.allocate((self._starts[-1], *self.shape), self._stored_dtype)
        if device is not None:
            self.stored.move_to(device)
        for start, part in zip(self._starts, self._parts, strict=False):
            for rows, block in in_blocks(part):
                values, first = self._as_stored(block), (start + rows.start) * self.mean.size
                self.stored.view(int(first), values.shape).assign(values)
                if device is not None:
                    device.sync()  # The block is let go only then.

    def stream(self, rows: int) -> None:
        self.is_streamed = True
        self.stored.allocate((rows, *self.shape), self._stored_dtype)

    def read(self, chosen: NDArray[Any]) -> NDArray[Any]:
        """What `stored` must hold to serve these samples of one split. Any thread may ask."""
        values = np.zeros(self.stored.shape, self._stored_dtype)
        if len(chosen):
            split = np.searchsorted(self._starts, chosen[0], side="right") - 1
            samples = self._parts[split][chosen - self._starts[split]]
            values[: len(chosen)] = self._as_stored(samples)
        return values

    def _as_stored(self, samples: NDArray[Any]) -> NDArray[Any]:
        values = samples if self._are_bytes else self._normalizer.apply(samples, self.dtype)
        return values.reshape(-1, *self.shape)

    @property
    def stored_type(self) -> str:
        return "unsigned char" if self._are_bytes else "real"

    def per_value(self, per_channel: NDArray[Any]) -> NDArray[Any]:
        return np.broadcast_to(per_channel, self.shape).astype(self.dtype)

    def gather(self, chosen: NDArray[Any], moves: Array, minibatch: Array) -> None:
        """Fill `minibatch` on the host. `moves` may be empty."""
        samples = self.stored.mem[slice(len(chosen)) if self.is_streamed else chosen]
        if moves:
            samples = _moved(samples, moves.mem[: len(chosen)])
        minibatch.mem[: len(chosen)] = (samples - self.mean.mem) * self.scale.mem
        minibatch.mem[len(chosen) :] = 0

    def plan_gather(
        self, program: Program, indices: Array, moves: Array, minibatch: Array
    ) -> Launch:
        source = self.stored, int(self.is_streamed)
        common = *source, indices, self.mean, self.scale, minibatch, indices.size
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
