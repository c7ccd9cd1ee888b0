"""The former name of `spec.parse`."""

from jarilo.compression.spec import parse as Chain

__all__ = ["Chain"]
