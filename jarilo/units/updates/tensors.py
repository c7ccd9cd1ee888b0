"""The lists of tensors that an optimizer is given, and those that it keeps beside them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jarilo.devices import Array, KernelDevice, pack
from jarilo.devices.array import first_overlap
from jarilo.devices.chunks import ChunkTable
from jarilo.errors import JariloTypeError, JariloValueError

CHUNK_SIZES = {"cpu": 8192, "gpu": 2048}


def check_list(name: str, arrays: Any) -> np.dtype[Any]:
    """Check one list of tensors, and return the type to compute in."""
    _check_arrays(name, arrays)
    if not arrays:
        raise JariloValueError(f"{name} is an empty list: there is nothing to update")
    for index, array in enumerate(arrays):
        if array.dtype not in (np.float16, np.float32, np.float64):
            raise JariloTypeError(
                f"{name}[{index}] must hold float16, float32 or float64, not {array.dtype}"
            )
        if (array.dtype == np.float64) != (arrays[0].dtype == np.float64):
            raise JariloTypeError(
                f"{name}[0] holds {arrays[0].dtype} and {name}[{index}] {array.dtype}: "
                "float64 does not mix with other types"
            )
    _refuse_overlaps({name: arrays})
    return np.promote_types(arrays[0].dtype, np.float32)


def check_pairs(weights: Any, gradients: Any) -> np.dtype[Any]:
    """Check that the lists match, and return the type to compute in."""
    lists = {"weights": weights, "gradients": gradients}
    for name, arrays in lists.items():
        _check_arrays(name, arrays)
    if len(weights) != len(gradients):
        raise JariloValueError(f"there are {len(weights)} weights but {len(gradients)} gradients")
    dtype = check_list("weights", weights)
    for index, (weight, gradient) in enumerate(zip(weights, gradients, strict=True)):
        if gradient.dtype != weight.dtype:
            raise JariloTypeError(
                f"gradients[{index}] holds {gradient.dtype}, but its weights {weight.dtype}"
            )
        if gradient.shape != weight.shape:
            raise JariloValueError(
                f"gradients[{index}] has shape {gradient.shape}, but its weights {weight.shape}"
            )
    _refuse_overlaps(lists)
    return dtype


def _check_arrays(name: str, arrays: Any) -> None:
    if not isinstance(arrays, list | tuple):
        raise JariloTypeError(f"{name} must be a list of Arrays, not {type(arrays).__name__}")
    for index, array in enumerate(arrays):
        if not isinstance(array, Array):
            raise JariloTypeError(f"{name}[{index}] must be an Array, not {type(array).__name__}")


def _refuse_overlaps(lists: dict[str, Sequence[Array]]) -> None:
    named = {f"{name}[{i}]": x for name, arrays in lists.items() for i, x in enumerate(arrays)}
    if pair := first_overlap(list(named.values())):
        first, second = (list(named)[index] for index in pair)
        raise JariloValueError(
            f"{first} and {second} share memory: list each tensor once, and sum the "
            "gradients of tied weights"
        )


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


def companions(
    kept: Sequence[Array], weights: Sequence[Array], dtype: np.dtype[Any]
) -> list[Array]:
    """Packed Arrays shaped like `weights`: with the values of `kept` if those fit, else zeros."""
    if [array.shape for array in kept] != [weight.shape for weight in weights]:
        arrays = [Array.zeros(weight.shape, dtype) for weight in weights]
    elif all(array.dtype == dtype for array in kept):
        return list(kept)
    else:
        arrays = [Array(array.numpy().astype(dtype)) for array in kept]
    pack(arrays)
    return arrays
