"""The one table of cases, for `jarilo check` and the tests: the `CASES` of every file here."""

import importlib
import pkgutil

from jarilo import checks
from jarilo.checks.case import Case

CASES: list[Case] = [
    case
    for module in pkgutil.iter_modules(checks.__path__)
    if module.name != "table"
    for case in getattr(importlib.import_module(f"jarilo.checks.{module.name}"), "CASES", [])
]
