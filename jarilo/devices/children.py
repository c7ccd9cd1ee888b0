"""Calling one of our functions in a fresh Python process."""

import sys
from collections.abc import Callable
from pathlib import Path


def command(function: Callable[[str], None], argument: str) -> list[str]:
    """The child finds its modules where this process does."""
    script = (
        "import sys; sys.path[:] = sys.argv[2:]; "
        f"from {function.__module__} import {function.__name__} as call; call(sys.argv[1])"
    )
    path = [*map(str, sys.path), str(Path(__file__).resolve().parents[2])]
    return [sys.executable or "python", "-c", script, argument, *path]
