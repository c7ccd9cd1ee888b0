"""Optimizers, which move a list of weights along their gradients, and the units before them."""

import importlib
import pkgutil

from jarilo.units.updates.adamw import AdamWUpdate
from jarilo.units.updates.base import OPTIMIZERS, Update
from jarilo.units.updates.gradients import GradientAccumulator, GradientClipper
from jarilo.units.updates.muon import MuonUpdate
from jarilo.units.updates.sgd import SGDUpdate
from jarilo.units.updates.trust import LAMBUpdate, LANSUpdate

__all__ = [
    "OPTIMIZERS",
    "AdamWUpdate",
    "GradientAccumulator",
    "GradientClipper",
    "LAMBUpdate",
    "LANSUpdate",
    "MuonUpdate",
    "SGDUpdate",
    "Update",
]

# An optimizer registers itself as its class is defined, so a new one only needs its file here.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
