"""Config: the settings in a checkpoint's JSON file, and which of them have been followed."""

import json
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from jarilo import validation
from jarilo.errors import JariloValueError

# By transformers' names.
_ACTIVATIONS = {
    **{name: name for name in ("gelu", "relu", "silu", "tanh", "mish")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh"),
    "swish": "silu",
}
_MOST_BLOCKS = 256


class Config:
    """A setting that is null counts as absent. One without a default must be there."""

    def __init__(self, file: str, values: Mapping[str, Any]) -> None:
        self._file, self._values, self._read = file, values, set[str]()

    def get(self, key: str, default: Any = ...) -> Any:
        self._read.add(key)
        if (value := self._values.get(key)) is None and default is ...:
            raise JariloValueError(f"its {self._file} has no {key}")
        return default if value is None else value

    def checked(
        self, check: Callable[..., Any], key: str, default: Any = ..., **bounds: Any
    ) -> Any:
        return check(f"{key} in its {self._file}", self.get(key, default), **bounds)

    def integer(self, key: str, default: Any = ..., least: int = 1) -> int:
        return self.checked(validation.integer, key, default, least=least)

    def blocks(self, key: str) -> range:
        return range(self.checked(validation.integer, key, most=_MOST_BLOCKS))

    def positive(self, key: str, default: Any = ...) -> float:
        return self.checked(validation.number, key, default, above=0)

    def ratio(self, key: str, default: float) -> float:
        return self.checked(validation.number, key, default, least=0, below=1)

    def switch(self, key: str, default: bool) -> bool:
        return self.checked(validation.switch, key, default)

    def activation(self, key: str, default: str) -> str:
        return _ACTIVATIONS[self.only(key, default, *(x for x in _ACTIVATIONS if x != default))]

    def part(self, key: str) -> "Config":
        if not isinstance(values := self.get(key, {}), dict):
            raise self.lacking(key)
        return Config(f"{self._file}'s {key}", values)

    def only(self, key: str, *values: Any) -> Any:
        """A setting of which we have just these values. The first is its default."""
        if (value := self.get(key, values[0])) not in values:
            raise self.lacking(key, f": it has {', '.join(map(json.dumps, values))}")
        return value

    def refuse(self, *keys: str) -> None:
        """Settings that we lack, and that must be off."""
        for key in keys:
            if self.get(key, None):
                raise self.lacking(key)

    def unread(self, *harmless: str) -> list[str]:
        """The settings that are on, and that nothing has asked for. `harmless` are patterns."""
        left = (key for key, value in self._values.items() if value and key not in self._read)
        return [key for key in left if not any(fnmatchcase(key, x) for x in harmless)]

    def lacking(self, key: str, advice: str = "") -> JariloValueError:
        value = json.dumps(self._values[key])
        return JariloValueError(
            f"its {self._file} sets {key} to {value[:200]}, which Jarilo lacks{advice}"
        )
