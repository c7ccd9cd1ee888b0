"""Tables that let one launch work on many tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jarilo.devices.array import Array, Storage


def chunks_of(size: int, chunk_size: int) -> list[tuple[int, int]]:
    """The start and the length of each."""
    return [(start, min(chunk_size, size - start)) for start in range(0, size, chunk_size)]


@dataclass(frozen=True)
class Batch:
    """The chunks that one launch can reach, with a group for each.

    `buffers` has a flat Array for each list of tensors. A row of `chunks` is: the chunk's index
    among all chunks, its tensor, its start within that tensor, its length, and then its start
    within each of the buffers.
    """

    buffers: tuple[Array, ...]
    chunks: Array

    @property
    def groups(self) -> int:
        return self.chunks.shape[0]


class ChunkTable:
    """Parallel lists of tensors, such as weights and their gradients, cut into chunks.

    Tensors that lie in the same buffers, with the same types, form one batch: packed tensors need
    one launch, however many they are. The gaps between tensors belong to no chunk. The chunks of
    tensor t are `first_chunks[t]` up to `first_chunks[t + 1]`.
    """

    def __init__(self, *lists: Sequence[Array], chunk_size: int) -> None:
        rows: dict[tuple[tuple[Storage, np.dtype], ...], list[list[int]]] = {}
        buffers = {}
        first_chunks = [0]
        for tensor, arrays in enumerate(zip(*lists, strict=True)):
            key = tuple((array.storage, array.dtype) for array in arrays)
            buffers[key] = tuple(array.whole_buffer() for array in arrays)
            places = [array.offset // array.dtype.itemsize for array in arrays]
            own = chunks_of(arrays[0].size, chunk_size)
            rows.setdefault(key, []).extend(
                [index, tensor, start, length, *(p + start for p in places)]
                for index, (start, length) in enumerate(own, start=first_chunks[-1])
            )
            first_chunks.append(first_chunks[-1] + len(own))
        self.batches = [
            Batch(buffers[key], Array(np.array(table, np.int32)))
            for key, table in rows.items()
            if table
        ]
        self.first_chunks = Array(np.array(first_chunks, np.int32))
        self.chunk_count = first_chunks[-1]
