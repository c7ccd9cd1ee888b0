"""Compiled programs on disk.

An entry is named by the hash of all that went into it and starts with the hash of its contents.
It appears by a rename, so processes share the cache without locks, and an entry that is damaged
or cannot be written costs one rebuild.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from jarilo.errors import JariloError
from jarilo.storage import cache_directory, write_atomically

_DIGEST_BYTES = hashlib.sha256().digest_size


def entry_path(*inputs: str) -> Path:
    """Where the program belongs that these texts, options and compiler versions produce."""
    return _folder() / hashlib.sha256("\0".join(inputs).encode()).hexdigest()


def is_writable() -> bool:
    with suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        return os.access(_folder(), os.W_OK)
    return False


def _folder() -> Path:
    return cache_directory() / "kernels"


def read_entry(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    binary = entry[_DIGEST_BYTES:]
    return binary if hashlib.sha256(binary).digest() == entry[:_DIGEST_BYTES] else None


def write_entry(path: Path, binary: bytes) -> None:
    with suppress(JariloError):
        write_atomically(path, hashlib.sha256(binary).digest() + binary, durable=False)
