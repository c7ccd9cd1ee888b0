"""Brings any list of tensors into the form that a pipeline works on: one buffer, one type."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jarilo.compression.slots.segments import Segments
from jarilo.devices import Array, Device, KernelDevice, Launch, Program
from jarilo.devices.chunks import ChunkTable
from jarilo.errors import JariloTypeError

_CHUNK = 16384


class Staged(NamedTuple):
    """`values` stand for the tensors between the launches of `before` and those of `after`."""

    values: Segments
    before: list[Launch]
    after: list[Launch]


def message_dtype(gradients: Sequence[Array]) -> np.dtype[Any]:
    """The type that they are compressed in. That of float16 is float32."""
    dtypes = [np.dtype(np.float32) if g.dtype == np.float16 else g.dtype for g in gradients]
    for index, dtype in enumerate(dtypes):
        if dtype not in (np.float32, np.float64):
            raise JariloTypeError(f"gradient {index} must hold floats, not {dtype}")
        if dtype != dtypes[0]:
            raise JariloTypeError(
                f"gradient {index} holds {gradients[index].dtype}, and gradient 0 "
                f"{gradients[0].dtype}: a message has one type"
            )
    return dtypes[0]


def stage(tensors: Sequence[Array], device: Device, *, joined: bool) -> Staged:
    """Packed tensors of float32 or float64 are used in place. Others get a copy."""
    dtype, own = message_dtype(tensors), Segments(tensors, device, joined=joined)
    if all(t.dtype == dtype and t.storage is tensors[0].storage for t in tensors):
        return Staged(own, [], [])
    copy = own.twin(Array.zeros(own.size, dtype))
    if not isinstance(device, KernelDevice):
        write_back = np.errstate(over="ignore")(lambda: own.assign(copy.numpy()))
        return Staged(copy, [lambda: copy.assign(own.numpy())], [write_back])
    staged = Staged(copy, [], [])
    for batch in ChunkTable(tensors, copy.tensors, chunk_size=_CHUNK).batches:
        program = Program(device, "staging", {"HALF": batch.buffers[0].dtype != dtype}, dtype)
        for launches, kernel in (staged.before, "copy_in"), (staged.after, "copy_out"):
            launches.append(program.plan(kernel, *batch.buffers, batch.chunks, groups=batch.groups))
    return staged
