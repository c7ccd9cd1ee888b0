"""What a model remembers of the table that it was trained on."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from jarilo import validation


@dataclass(frozen=True)
class Column:
    """Numbers are one input, with `fill` for a gap. Text is an input for each of `categories`.

    A time is in seconds since 1970. A net learns nothing of a constant, so that is always `fill`.
    """

    name: str
    fill: float = 0.0
    categories: tuple[str, ...] | None = None
    is_time: bool = False
    day_first: bool | None = None
    is_constant: bool = False

    @property
    def input_names(self) -> list[str]:
        if self.categories is None:
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]


@dataclass(frozen=True)
class Schema:
    """`names` are those of all the file's columns, and `columns` the ones that make the inputs.

    `encoding` serves for a later file that does not show its own, and so does `decimal` if that
    file has the same `separator`.
    """

    names: tuple[str, ...]
    label: str
    columns: tuple[Column, ...]
    has_header: bool = True
    keep_case: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    @property
    def input_names(self) -> list[str]:
        """What each of the net's inputs stands for."""
        return [name for column in self.columns for name in column.input_names]

    def varied_by(self, later: "Schema") -> "Schema":
        """A column that was constant in the first fit counts once a later table varies it."""
        varied = {column.name for column in later.columns if not column.is_constant}
        columns = (replace(x, is_constant=False) if x.name in varied else x for x in self.columns)
        return replace(self, columns=tuple(columns))

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Schema":
        columns = tuple(
            Column(
                str(column["name"]),
                validation.number("a saved fill", column["fill"]),
                None if column["categories"] is None else tuple(map(str, column["categories"])),
                **{x: column[x] for x in ("is_time", "day_first", "is_constant") if x in column},
            )
            for column in state["columns"]
        )
        return cls(**{**state, "names": tuple(map(str, state["names"])), "columns": columns})
