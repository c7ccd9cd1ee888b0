"""The `jarilo` command: a thin layer over the calls that a notebook makes."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from jarilo.cli.commands import COMMANDS
from jarilo.errors import JariloError, JariloValueError


class _Once(argparse.Action):
    """Stores a value or a constant. argparse's own actions let a flag's last use win."""

    _is_given = False

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if self._is_given:
            raise argparse.ArgumentError(self, "given twice")
        self._is_given = bool(self.option_strings)
        setattr(namespace, self.dest, self.const if self.nargs == 0 else values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for kind, action in {
            None: _Once,
            "store": _Once,
            "store_true": partial(_Once, nargs=0, const=True, default=False),
            "store_false": partial(_Once, nargs=0, const=False, default=True),
        }.items():
            self.register("action", kind, action)

    def error(self, message: str) -> NoReturn:
        """One line, which the usage text would bury."""
        raise JariloValueError(f"{message} (see {self.prog} --help)")


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib import metadata

        try:
            print(f"jarilo {metadata.version('jarilo')}")
        except metadata.PackageNotFoundError:
            print("jarilo (not installed)")
        parser.exit()


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 1 for a failed check, a diverged run or a lost rank, 2 for a mistake."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does already
    command, options = _parse(sys.argv[1:] if arguments is None else list(arguments))
    from jarilo.cli import running

    return running.run(command, options)


def _parse(arguments: list[str]) -> tuple[Callable[[argparse.Namespace], int], argparse.Namespace]:
    """A bad command line gives a command that fails, since other ranks may wait for this one."""
    try:
        options = _parser().parse_args(arguments, argparse.Namespace(arguments=arguments))
    except JariloError as error:
        return _refuse, argparse.Namespace(mistake=error, workers=None, deadline=None)
    return import_module(f"jarilo.cli.{options.command}").run, options


def _refuse(options: argparse.Namespace) -> NoReturn:
    raise options.mistake


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jarilo", description="Train neural networks on numpy, OpenCL or CUDA.")
    parser.add_argument(
        "--version",
        action=_ShowVersion,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_arguments, summary) in COMMANDS.items():
        add_arguments(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    return parser
