"""Which file holds the model that a user's path stands for, and whether it can be loaded."""

import logging
import os
from pathlib import Path

from jarilo.data.names import listed
from jarilo.errors import JariloValueError
from jarilo.model import net
from jarilo.storage import State, read_snapshot
from jarilo.units.control.snapshotter import BEST, LAST, METRICS
from jarilo.workflows.run.run_folder import RESULT, reading_snapshot

# Unlike Path's methods, these do not raise for a name that is too long, or a closed folder.
_is_folder, _exists = os.path.isdir, os.path.exists

logger = logging.getLogger("jarilo")


def find(path: Path) -> Path:
    """A file stands for itself, and a run's folder for its last snapshot."""
    if not _is_folder(path):
        return path
    is_unfinished = _exists(path / METRICS) and not _exists(path / RESULT)
    if _exists(path / LAST):
        if is_unfinished:
            logger.warning("The run in %s has not ended, so this is its model so far", path)
        return path / LAST
    advice = ""
    if is_unfinished and not _exists(path / BEST):
        advice = ": the run has not reached its first one"
    elif others := [*path.glob("*.safetensors"), *(x.parent for x in path.glob(f"*/{LAST}"))]:
        advice = f": name one of {listed(sorted(others))}"
    raise JariloValueError(f"there is no snapshot at {path / LAST}{advice}")


def read(file: Path) -> State:
    """The file's state, if it describes a model whose layers are all defined."""
    state = read_snapshot(file)
    with reading_snapshot(f"load {file}"):
        if "model" not in state:
            raise JariloValueError("it is of a hand-wired workflow, which alone can resume it")
        unknown = net.unknown_layers(state["model"]["layers"])
    if unknown:
        raise net.UnknownLayerError(file, unknown)
    return state
