"""The flags that are training settings, as `Settings` declares them."""

import argparse
from dataclasses import fields
from typing import Any

from jarilo.workflows.settings import Settings

_FIELDS = {field.name: field for field in fields(Settings) if "help" in field.metadata}
NAMES = tuple(_FIELDS)


def spelling(name: str) -> str:
    """A switch that is on by default has a flag that turns it off."""
    return ("--no-" if _FIELDS[name].default is True else "--") + name.replace("_", "-")


def add(parser: argparse.ArgumentParser, *names: str) -> None:
    """A flag that is not given is None, and leaves the setting to the workflow's file."""
    for name in names:
        default = _FIELDS[name].default
        switch: Any = {"nargs": 0, "const": not default} if isinstance(default, bool) else {}
        parser.add_argument(spelling(name), dest=name, **switch, **_FIELDS[name].metadata)


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in NAMES if (value := vars(options).get(name)) is not None}
