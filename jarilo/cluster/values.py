"""Values on the wire: JSON in which numpy arrays may stand. Reading one runs no code.

A message is the length of the JSON text in 8 bytes, the text, and then the arrays' bytes in order.
"""

import json
import math
import zlib
from typing import Any

import numpy as np

from jarilo.cluster.transport import Bytes, as_bytes
from jarilo.errors import JariloTypeError

_ARRAY = "__array__"
_NUMERIC = "biuf"


def encode(value: Any) -> Bytes:
    arrays: list[Bytes] = []

    def describe(item: Any) -> Any:
        if isinstance(item, np.generic) or (
            isinstance(item, np.ndarray) and item.dtype.kind == "U"
        ):
            return item.tolist()
        if not isinstance(item, np.ndarray) or item.dtype.kind not in _NUMERIC:
            raise JariloTypeError(f"ranks exchange JSON and arrays of numbers, not {item!r}")
        arrays.append(as_bytes(np.ascontiguousarray(item)))
        return {_ARRAY: [item.dtype.str, item.shape]}

    text = json.dumps(value, default=describe).encode()
    head = np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8)
    return np.concatenate([head, *arrays])


def checksum(value: Any) -> int:
    return zlib.crc32(encode(value).data)


def decode(message: Bytes) -> Any:
    end = position = 8 + int.from_bytes(message[:8].tobytes(), "little")

    def revive(item: dict[str, Any]) -> Any:
        nonlocal position
        if _ARRAY not in item:
            return item
        dtype, shape = item[_ARRAY]
        array = np.frombuffer(message, dtype, math.prod(shape), position)
        position += array.nbytes
        return array.reshape(shape).copy()

    return json.loads(message[8:end].tobytes(), object_hook=revive)
