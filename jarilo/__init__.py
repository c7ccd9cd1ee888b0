"""Jarilo: neural networks as graphs of units, on numpy, OpenCL and CUDA."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jarilo.checks.own_layer import check_layer
    from jarilo.devices import Array, Device, open_device
    from jarilo.errors import JariloError
    from jarilo.graph import AcceleratedUnit, Bool, Repeater, Unit, Workflow
    from jarilo.workflows import StandardWorkflow, TrainingWorkflow, from_onnx, load
    from jarilo.workflows.pretrained import from_pretrained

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
    "from_onnx",
    "from_pretrained",
    "load",
    "open_device",
]

_HOMES = {
    "check_layer": "checks.own_layer",
    **dict.fromkeys(("Array", "Device", "open_device"), "devices"),
    "from_pretrained": "workflows.pretrained",
    "JariloError": "errors",
    **dict.fromkeys(("AcceleratedUnit", "Bool", "Repeater", "Unit", "Workflow"), "graph"),
    **dict.fromkeys(("StandardWorkflow", "TrainingWorkflow", "from_onnx", "load"), "workflows"),
}
_MODULES = ("cluster", "compression", "data", "devices", "errors", "graph", "units", "workflows")

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Names are imported at their first use, so that `import jarilo` does no work."""
        if name in _MODULES:
            return import_module(f"jarilo.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'jarilo' has no attribute {name!r}")
        return getattr(import_module(f"jarilo.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, *_MODULES]
