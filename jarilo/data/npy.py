"""NPY files. Numpy parses the header, but `np.load` would give memory to whatever that claims."""

import io
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic
from numpy.typing import NDArray

from jarilo.data.lazy import memory_budget
from jarilo.data.raw import read_values
from jarilo.errors import JariloValueError

MAX_HEADER_BYTES = 10_000  # as numpy has it
_PREFIX_BYTES = 12  # the magic, the version and the header's length


def read_npy(name: Path | str, stream: Any) -> NDArray[Any]:
    """A plain file that is too large for memory stays on the disk."""
    start = io.BytesIO(stream.read(_PREFIX_BYTES + MAX_HEADER_BYTES))
    read = read_array_header_1_0 if read_magic(start) == (1, 0) else read_array_header_2_0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of Python 2's headers and of old names for types
        shape, is_transposed, dtype = read(start)
    if dtype.hasobject:
        raise JariloValueError(
            f"{name} is not loaded, as it holds pickled objects, which could run code: "
            "save numbers or text"
        )
    if min(shape, default=0) < 0:
        raise ValueError("its shape has negative dimensions")
    size = stream.seek(start.tell()) + math.prod(shape) * dtype.itemsize
    if (
        isinstance(stream, io.BufferedReader)
        and memory_budget() < size == Path(name).stat().st_size
    ):
        return np.load(name, mmap_mode="r")
    values = read_values(name, stream, dtype, shape)
    return values.reshape(-1).reshape(shape, order="F" if is_transposed else "C")
