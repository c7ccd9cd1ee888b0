"""Jarilo: neural networks as graphs of units, on numpy, OpenCL and CUDA."""

from jarilo.checks.own_layer import check_layer
from jarilo.devices import Array, Device, open_device
from jarilo.errors import JariloError
from jarilo.graph import AcceleratedUnit, Bool, Repeater, Unit, Workflow
from jarilo.workflows import StandardWorkflow, TrainingWorkflow, load

__all__ = [
    "AcceleratedUnit",
    "Array",
    "Bool",
    "Device",
    "JariloError",
    "Repeater",
    "StandardWorkflow",
    "TrainingWorkflow",
    "Unit",
    "Workflow",
    "check_layer",
    "load",
    "open_device",
]
