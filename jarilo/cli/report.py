"""Write an HTML page that shows one run, or several together."""

import argparse
import logging
from pathlib import Path

from jarilo.errors import JariloValueError
from jarilo.report.page import page
from jarilo.storage import write_atomically

logger = logging.getLogger("jarilo")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="DIR", nargs="+", help="a run's folder, or a comparison's")
    parser.add_argument("--out", metavar="FILE", default="report.html", help="default: report.html")


def run(options: argparse.Namespace) -> int:
    # Any other name might be that of a run's own file.
    if Path(options.out).suffix.lower() not in (".html", ".htm"):
        raise JariloValueError(f"the name of a report ends in .html, unlike {options.out}")
    write_atomically(options.out, page(options.runs).encode())
    logger.info("Wrote %s. Open it in a browser.", options.out)
    return 0
