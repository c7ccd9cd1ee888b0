"""Downloads of gzipped files whose unpacked contents are known in advance."""

import gzip
import hashlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jarilo.errors import JariloError
from jarilo.storage import write_atomically

TIMEOUT_SECONDS = 30.0  # Of silence, not of the whole transfer.


@dataclass(frozen=True)
class RemoteFile:
    """A file as it is when unpacked. Mirrors serve it under its name plus `.gz`."""

    name: str
    size: int
    sha256: str

    def matches(self, contents: bytes) -> bool:
        return hashlib.sha256(contents).hexdigest() == self.sha256


def download(file: RemoteFile, mirrors: Sequence[str], folder: Path) -> Path:
    """The path of the unpacked file in `folder`. A missing or damaged copy is fetched anew."""
    path, failures = folder / file.name, ""
    with suppress(OSError):
        if path.stat().st_size == file.size and file.matches(path.read_bytes()):
            return path
    for url in (f"{mirror}{file.name}.gz" for mirror in mirrors):
        try:
            contents = _fetch(file, url)
            break
        except Exception as error:  # HTTP, TLS and gzip each have their own ways to fail.
            failures += f"  {url}: {error}\n"
    else:
        raise JariloError(
            f"cannot download {file.name}:\n{failures}Get the data set's files another way, and "
            "name their folder (--data on the command line)"
        )
    try:
        write_atomically(path, contents)
    except JariloError as error:
        raise JariloError(f"{error}. Set JARILO_CACHE to a folder you can write to") from error
    return path


def _fetch(file: RemoteFile, url: str) -> bytes:
    # Imports for the network and the progress bar are slow, and most runs need neither.
    from urllib.request import urlopen

    from rich import console, progress

    print(f"Downloading {url}", file=sys.stderr, flush=True)
    terminal = console.Console(stderr=True)
    with (
        urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        progress.wrap_file(
            response, response.length or file.size, description=file.name, console=terminal
        ) as body,
    ):
        contents = gzip.GzipFile(fileobj=body).read(file.size + 1)
    if not file.matches(contents):
        raise ValueError(f"the unpacked data do not have the SHA-256 checksum {file.sha256}")
    return contents
