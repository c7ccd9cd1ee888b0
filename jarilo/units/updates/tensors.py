"""The lists of tensors that an optimizer is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jarilo.devices import Array, KernelDevice
from jarilo.devices.array import first_overlap
from jarilo.devices.chunks import ChunkTable
from jarilo.errors import JariloTypeError, JariloValueError

CHUNK_SIZES = {"cpu": 8192, "gpu": 2048}


def check_lists(**lists: Any) -> np.dtype[Any]:
    """Check parallel lists of tensors, and return the type to compute in."""
    (name, first), *others = lists.items()
    named = _named(lists)
    if not first:
        raise JariloValueError(f"{name} is an empty list: there is nothing to update")
    for index, array in enumerate(first):
        if array.dtype not in (np.float16, np.float32, np.float64):
            raise JariloTypeError(
                f"{name}[{index}] must hold float16, float32 or float64, not {array.dtype}"
            )
        if (array.dtype == np.float64) != (first[0].dtype == np.float64):
            raise JariloTypeError(
                f"{name}[0] holds {first[0].dtype} and {name}[{index}] {array.dtype}: "
                "float64 does not mix with other types"
            )
    for other, arrays in others:
        if len(arrays) != len(first):
            raise JariloValueError(f"there are {len(first)} {name} but {len(arrays)} {other}")
        for index, (like, array) in enumerate(zip(first, arrays, strict=True)):
            if array.dtype != like.dtype:
                raise JariloTypeError(
                    f"{other}[{index}] holds {array.dtype}, but its {name} {like.dtype}"
                )
            if array.shape != like.shape:
                raise JariloValueError(
                    f"{other}[{index}] has shape {array.shape}, but its {name} {like.shape}"
                )
    if pair := first_overlap(list(named.values())):
        raise JariloValueError(
            f"{' and '.join(list(named)[index] for index in pair)} share memory: list each tensor "
            "once, and sum the gradients of tied weights"
        )
    return np.promote_types(first[0].dtype, np.float32)


def _named(lists: dict[str, Any]) -> dict[str, Array]:
    for name, arrays in lists.items():
        if not isinstance(arrays, list | tuple):
            raise JariloTypeError(f"{name} must be a list of Arrays, not {type(arrays).__name__}")
    named = {f"{name}[{i}]": x for name, arrays in lists.items() for i, x in enumerate(arrays)}
    for name, array in named.items():
        if not isinstance(array, Array):
            raise JariloTypeError(f"{name} must be an Array, not {type(array).__name__}")
    return named


def chunk_table(device: KernelDevice, *lists: Sequence[Array]) -> ChunkTable:
    """For a CPU, its rows are sorted by how far through its tensor each chunk lies.

    A core then gets the same part of every tensor, as it does in the products that use them.
    """
    shape = device.traits.kernel_shape
    table = ChunkTable(*lists, chunk_size=CHUNK_SIZES[shape])
    if shape == "cpu":
        sizes = np.array([array.size for array in lists[0]])
        for batch in table.batches:
            rows = batch.chunks.numpy()
            _, tensor, start, length = rows.T[:4]
            middles = (start + length / 2) / sizes[tensor]
            batch.chunks.assign(rows[np.argsort(middles, kind="stable")])
    return table
