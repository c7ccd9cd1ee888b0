"""Where a run's time goes: by unit and by kernel, beside the device's peaks."""

from jarilo.profiling.profile import Profile

__all__ = ["Profile"]
