"""What `jarilo tune` has found: a folder for each device, and in it a file for each product.

A file appears by a rename, so tunings that run at once merge without locks. One that is damaged,
or was measured on other kernels, counts as absent.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jarilo.devices import Array, KernelDevice
from jarilo.devices.source import KERNELS
from jarilo.errors import JariloError
from jarilo.storage import cache_directory, write_atomically

VARIABLE, OFF = "JARILO_TUNING", "off"
# These vary with the threads that a process is given, which must not change a result.
_IGNORED_TRAITS = ("compute_units", "max_allocation")


class Choice(NamedTuple):
    method: str
    tunables: Mapping[str, int]

    def __str__(self) -> str:
        return " ".join(
            [self.method, *(f"{name}={value}" for name, value in self.tunables.items())]
        )


_noted: ContextVar[dict[str, Choice] | None] = ContextVar("noted", default=None)
_suspended: ContextVar[bool] = ContextVar("suspended", default=False)


def folder_of(device: KernelDevice) -> Path | None:
    """None if tuning is switched off."""
    if (place := os.environ.get(VARIABLE) or cache_directory() / "tuning") == OFF:
        return None
    traits = {k: x for k, x in vars(device.traits).items() if k not in _IGNORED_TRAITS}
    return Path(place, digest([device.backend, device.name, device.driver, device.tf32, traits]))


def key_of(product: object) -> str:
    """The same for products that differ only in their values."""
    return digest(_outline(product))


def recall(product: object, device: KernelDevice) -> Choice | None:
    if (folder := folder_of(device)) is None or _suspended.get():
        return None
    try:
        entry = json.loads((folder / f"{key_of(product)}.json").read_bytes())
        is_fresh = entry["kernels"] == _kernels_version()
        return Choice(entry["method"], entry["tunables"]) if is_fresh else None
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def remember(product: object, device: KernelDevice, choice: Choice | None) -> None:
    """None stands for the default. Raises a JariloError if the folder cannot be written."""
    folder = folder_of(device)
    assert folder is not None
    path = folder / f"{key_of(product)}.json"
    if choice is None:
        _remove(path)
        return
    facts = {"device": str(device), "product": str(product), "kernels": _kernels_version()}
    entry = {**facts, "method": choice.method, "tunables": dict(choice.tunables)}
    write_atomically(path, f"{json.dumps(entry, indent=2)}\n".encode(), durable=False)


def check_writable(device: KernelDevice) -> None:
    """Raise a JariloError now, and not when the first product has been timed."""
    if (folder := folder_of(device)) is None:
        raise JariloError(f"${VARIABLE} is {OFF}, so no tuning would be kept: unset it")
    try:
        write_atomically(folder / "device.txt", f"{device}\n{device.driver}\n".encode())
    except JariloError as error:
        raise JariloError(f"{error}; set ${VARIABLE} to a folder for the tuning") from error


def forget(device: KernelDevice) -> int:
    """Returns for how many products there was a file."""
    folder = folder_of(device)
    paths = [] if folder is None else list(folder.glob("*.json"))
    for path in paths:
        _remove(path)
    return len(paths)


@contextmanager
def suspended() -> Iterator[None]:
    """Products that are planned within get their defaults."""
    token = _suspended.set(True)
    try:
        yield
    finally:
        _suspended.reset(token)


@contextmanager
def noting() -> Iterator[dict[str, Choice]]:
    """The tuned choices that products are planned with within, by their keys."""
    choices: dict[str, Choice] = {}
    token = _noted.set(choices)
    try:
        yield choices
    finally:
        _noted.reset(token)


def note(product: object, choice: Choice) -> None:
    if (choices := _noted.get()) is not None:
        choices[key_of(product)] = choice


def digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _outline(value: Any) -> Any:
    if isinstance(value, Array):
        return value.shape, value.dtype.name
    if dataclasses.is_dataclass(value):
        parts = {x.name: _outline(getattr(value, x.name)) for x in dataclasses.fields(value)}
        return type(value).__name__, parts
    if isinstance(value, tuple | list):
        return [_outline(item) for item in value]
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def _remove(path: Path) -> None:
    try:
        path.unlink()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise JariloError(f"cannot remove {path}: {error.strerror or error}") from error


@cache
def _kernels_version() -> str:
    """Of the kernels, and of the code that plans products."""
    paths = [*sorted(KERNELS.glob("*/*.*")), *sorted(Path(__file__).parent.rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
