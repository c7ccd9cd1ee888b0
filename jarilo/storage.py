"""Files that Jarilo writes: atomic replacement, the user's cache, and snapshots.

A snapshot is a safetensors file. Its arrays have names, and the rest of the state is one JSON
object under the metadata key "jarilo". A checksum covers both. Reading one runs no code.
"""

import itertools
import json
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import safetensors
from numpy.typing import NDArray

from jarilo import migration
from jarilo.errors import JariloError, JariloTypeError, JariloValueError

SNAPSHOT_VERSION = 2
MAX_HEADER_BYTES = 100_000_000  # the JSON and the arrays' names, as safetensors has it
_HEADER_LIMIT = f"all that is not an array must fit in {MAX_HEADER_BYTES:,} bytes"
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # UTF-8 cannot hold one.
_CHECKSUM_KEY = ', "checksum": '

PathLike = str | os.PathLike[str]
# Values are numpy arrays or anything that JSON holds.
State = dict[str, Any]


@runtime_checkable
class Elsewhere(Protocol):
    """Values that come to the host only while they are written, such as an Array's."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def blocks(self) -> Iterator[NDArray[Any]]: ...


Tensors = Mapping[str, NDArray[Any] | Elsewhere]


def cache_directory() -> Path:
    """Where built kernels and downloads are kept. It may not exist yet, or be unwritable."""
    import platformdirs

    usual = platformdirs.user_cache_path("jarilo", appauthor=False, opinion=False)
    return Path(os.environ.get("JARILO_CACHE") or usual)


def write_atomically(
    path: PathLike, contents: bytes | Iterator[bytes | memoryview], *, durable: bool = True
) -> None:
    """Replace a file so that any reader, at any moment, finds it whole: old or new.

    A `durable` file is on the disk before it takes the old one's place, and so is that move before
    this returns.
    """
    path = Path(path)
    if path.name in ("", ".."):
        raise JariloValueError(f"cannot write {path}: it is a folder")
    # Not made from the file's name, which may be as long as a name can be.
    partial = path.with_name(f".{os.urandom(16).hex()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.writelines(contents if isinstance(contents, Iterator) else [contents])
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    if durable:
        _sync_folder(path.parent)


def remove_partial_files(folder: Path) -> None:
    """Clear up after a process that was killed in `write_atomically`."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            partial.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal into an error that names the file and the cause."""
    try:
        yield
    except JariloError:
        raise
    except (OSError, ValueError) as error:  # The second is for a name that no file can have.
        cause = getattr(error, "strerror", None) or error
        if in_the_way := next(filter(os.path.isfile, path.parents), None):
            cause = f"{in_the_way} is a file, and not a folder"
        raise JariloError(f"cannot write {path}: {cause}") from error


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network disks cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_tensors(path: PathLike, tensors: Tensors, metadata: Mapping[str, str]) -> None:
    """A safetensors file. The library would need all tensors on the host at once, and a copy."""
    # With the widest types first, each tensor is aligned.
    names = sorted(tensors, key=lambda name: (-tensors[name].dtype.itemsize, name))
    entries: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:
        shape, dtype = tensors[name].shape, tensors[name].dtype
        kind = "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"
        start, end = end, end + math.prod(shape) * dtype.itemsize
        entries[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MAX_HEADER_BYTES:
        raise JariloValueError(f"cannot write {path}: {_HEADER_LIMIT}")
    values = (part for name in names for part in _bytes_of(tensors[name]))
    write_atomically(path, itertools.chain([len(header).to_bytes(8, "little"), header], values))


def write_snapshot(path: PathLike, state: Mapping[str, Any]) -> None:
    """Numpy's scalars and arrays of text go into the JSON, and come back as Python's own types."""
    arrays, values = {}, {}
    for name, value in state.items():
        if not isinstance(name, str) or name == "__metadata__" or _SURROGATE.search(name):
            raise JariloTypeError(f"cannot write {path}: {name!r} cannot name a part of a state")
        is_tensor = hasattr(value, "dtype") and isinstance(value, np.ndarray | Elsewhere)
        dtype = value.dtype if is_tensor else None
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8:
            arrays[name] = value
            continue
        try:
            values[name] = json.loads(json.dumps(value, default=_as_plain))
        except (TypeError, ValueError, RecursionError) as error:
            raise JariloTypeError(f"cannot write {name} to {path}: {error}") from error
    text = json.dumps({"version": SNAPSHOT_VERSION, "values": values}).removesuffix("}")
    write_tensors(path, arrays, {"jarilo": f'{text}{_CHECKSUM_KEY}"{_checksum(text, arrays)}"}}'})


def _bytes_of(tensor: NDArray[Any] | Elsewhere) -> Iterator[memoryview]:
    for block in [tensor] if isinstance(tensor, np.ndarray) else tensor.blocks():
        yield np.require(block, block.dtype.newbyteorder("<"), "C").reshape(-1).view(np.uint8).data


def _checksum(text: str, arrays: Tensors) -> str:
    """The CRC-32 of the JSON so far, and of each array's name, type, shape and bytes."""
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        facts = name, arrays[name].dtype.newbyteorder("<").str, arrays[name].shape
        checksum = zlib.crc32(json.dumps(facts).encode(), checksum)
        for part in _bytes_of(arrays[name]):
            checksum = zlib.crc32(part, checksum)
    return f"{checksum:08x}"


def _as_plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufUO":
        return value.astype(float).tolist() if value.dtype.kind == "f" else value.tolist()
    kind = value.dtype if isinstance(value, np.ndarray) else type(value).__name__
    raise TypeError(f"a snapshot holds real numbers, text, lists and dicts, not {kind}")


def read_snapshot(path: PathLike) -> State:
    # Unlike Path.is_file(), this does not raise for a name that is too long.
    if not os.path.isfile(path):  # noqa: PTH113
        raise JariloValueError(f"there is no snapshot at {path}")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if "jarilo" not in metadata:
                raise JariloValueError(f"{path} is a safetensors file, but Jarilo did not write it")
            header = json.loads(metadata["jarilo"])
            if header["version"] > SNAPSHOT_VERSION:
                raise JariloValueError(
                    f"{path} has format {header['version']}, and this Jarilo reads formats up to "
                    f"{SNAPSHOT_VERSION}: upgrade it"
                )
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        text = metadata["jarilo"].rpartition(_CHECKSUM_KEY)[0]
        if header["checksum"] != _checksum(text, arrays):
            raise JariloValueError(
                f"{path} is not a readable snapshot: it is damaged, and fails its checksum"
            )
        state = {**header["values"], **arrays}
        return migration.from_format_1(state) if header["version"] == 1 else state
    except JariloError:
        raise
    except Exception as error:  # Three libraries read it, and each has many ways to refuse.
        raise JariloValueError(
            f"{path} is not a readable snapshot: it is damaged, or another kind of file ({error})"
        ) from error


def nest(prefix: str, state: Mapping[str, Any]) -> State:
    """`state` as one part of a larger state."""
    return {f"{prefix}/{name}": value for name, value in state.items()}


def unnest(prefix: str, state: Mapping[str, Any]) -> State:
    """The part of `state` that `nest` put under `prefix`."""
    head = f"{prefix}/"
    return {
        name.removeprefix(head): value for name, value in state.items() if name.startswith(head)
    }
