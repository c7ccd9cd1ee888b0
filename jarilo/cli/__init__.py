"""The `jarilo` command: a thin layer over the calls that a notebook makes."""

import argparse
import io
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import metadata
from typing import NoReturn

from jarilo.cli import check, compare, devices, export, graph, job, predict, train, tune
from jarilo.cluster import RankError
from jarilo.cluster.group import describe
from jarilo.cluster.job import report
from jarilo.cluster.launcher import launched_as
from jarilo.errors import DivergenceError, JariloError, JariloValueError

_COMMANDS = {
    "train": train,
    "predict": predict,
    "export": export,
    "compare": compare,
    "tune": tune,
    "devices": devices,
    "check": check,
    "graph": graph,
}
# As a shell reports a command that SIGINT or SIGPIPE has ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, which the usage text would bury."""
        raise JariloValueError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 1 for a failed check, a diverged run or a lost rank, 2 for a mistake."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does already
    command, options = _parse(sys.argv[1:] if arguments is None else list(arguments))
    logger, handler = logging.getLogger("jarilo"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        status = job.run(command, options) if "workers" in options else command(options)
        print(end="", flush=True)  # A closed pipe must show here, and not as Python exits.
    except BrokenPipeError:
        for descriptor in (1, 2):  # What is still buffered would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        return _PIPE_CLOSED
    except (DivergenceError, RankError) as error:
        return _fail(error, 1)
    except (JariloError, OSError) as error:
        return _fail(error, 2)
    except MemoryError:
        return _fail("there is not enough memory: try a smaller batch or net", 2)
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except (Exception, SystemExit) as error:
        if launched_as()[1] == 1:
            raise
        if isinstance(error, Exception):
            traceback.print_exc()
        return _fail(describe(error), 1)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return status


def _parse(arguments: list[str]) -> tuple[job.Command, argparse.Namespace]:
    """A bad command line gives a command that fails, since other ranks may wait for this one."""
    try:
        options = _parser().parse_args(arguments, argparse.Namespace(arguments=arguments))
    except JariloError as error:
        return _refuse, argparse.Namespace(mistake=error, workers=None, deadline=None)
    return _COMMANDS[options.command].run, options


def _refuse(options: argparse.Namespace) -> NoReturn:
    raise options.mistake


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jarilo", description="Train neural networks on numpy, OpenCL or CUDA.")
    parser.add_argument("--version", action="version", version=f"jarilo {_version()}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
    return parser


def _version() -> str:
    try:
        return metadata.version("jarilo")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def _fail(cause: object, status: int) -> int:
    report(str(cause), status)
    return status
