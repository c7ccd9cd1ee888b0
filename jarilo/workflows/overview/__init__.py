"""What a run leaves in its folder for `jarilo report` and for TensorBoard."""

from jarilo.workflows.overview.observer import observed

__all__ = ["observed"]
