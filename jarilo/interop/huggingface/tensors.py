"""Tensors: what a checkpoint's safetensors files hold, read one at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
from numpy.typing import NDArray

from jarilo.errors import JariloError, JariloValueError
from jarilo.interop.huggingface.hub import INSTALL

_REAL_TYPES = ("F32", "F16", "BF16", "F64")


class Stored(NamedTuple):
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: str

    def read(self) -> NDArray[Any]:
        """The file is mapped anew each time, so that what has been read leaves memory again."""
        if self.dtype not in _REAL_TYPES:
            raise JariloValueError(
                f"its {self.name} holds {self.dtype}, which is none of {', '.join(_REAL_TYPES)}"
            )
        if self.dtype == "BF16":
            try:
                import ml_dtypes  # noqa: F401  It gives numpy that type.
            except ImportError as error:
                raise JariloError(f"its weights in BF16 need ml_dtypes: {INSTALL}") from error
        with _opened(self.file) as file, np.errstate(over="ignore"):
            values = file.get_tensor(self.name).astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise JariloValueError(f"its {self.name} is not finite")
        return values


def stored_in(files: Sequence[Path], rename: Callable[[str], str]) -> dict[str, Stored]:
    """From the headers alone."""
    found: dict[str, Stored] = {}
    for path in files:
        with _opened(path) as file:
            parts = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            listed = [
                Stored(path, k, tuple(x.get_shape()), x.get_dtype()) for k, x in parts.items()
            ]
        for stored in listed:
            if (first := found.setdefault(rename(stored.name), stored)) is not stored:
                raise JariloValueError(f"it has one tensor twice: {first.name} and {stored.name}")
    return found


def metadata(path: Path) -> dict[str, str]:
    with _opened(path) as file:
        return file.metadata() or {}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except (OSError, safetensors.SafetensorError) as error:
        raise JariloValueError(
            f"its {path.name} is damaged, or no safetensors file ({error})"
        ) from error
