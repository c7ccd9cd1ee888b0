"""The stages, one to a file. Importing this package imports, and so registers, them all."""

import importlib
import pkgutil

from jarilo.compression.stage import RESERVED, STAGES

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

for _kind in STAGES.values():
    _kind.is_built_in = True
RESERVED.update(STAGES)
EXAMPLES = [spec for name, kind in STAGES.items() for spec in vars(kind).get("examples", [name])]
