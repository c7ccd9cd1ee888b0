"""One HTML page about some runs, made from their folders alone."""

from jarilo.report.page import page

__all__ = ["page"]
