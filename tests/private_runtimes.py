"""The runtimes that scripts/private_runtimes.py installs beside the tests' Python."""

import sys
from pathlib import Path


def program(runtime, name="python"):
    assert Path(sys.prefix, runtime, "python").exists(), f"{runtime} is missing: make test-tools"
    return str(Path(sys.prefix, runtime, name))
