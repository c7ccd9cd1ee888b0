"""Workflows that train."""

from jarilo.workflows.imported import from_onnx
from jarilo.workflows.standard import StandardWorkflow, load
from jarilo.workflows.training import TrainingWorkflow

__all__ = ["StandardWorkflow", "TrainingWorkflow", "from_onnx", "load"]
