"""Optimizers, which move a list of weights along their gradients, and the units before them."""

from jarilo.units.updates.adamw import AdamWUpdate
from jarilo.units.updates.base import Update
from jarilo.units.updates.gradients import GradientAccumulator, GradientClipper
from jarilo.units.updates.sgd import SGDUpdate
from jarilo.units.updates.trust import LAMBUpdate, LANSUpdate

__all__ = [
    "AdamWUpdate",
    "GradientAccumulator",
    "GradientClipper",
    "LAMBUpdate",
    "LANSUpdate",
    "SGDUpdate",
    "Update",
]
