"""A run of release 0.1 resumes on its data as that release read and split them."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from jarilo.data import Dataset
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.tables import released
from jarilo.model import saving
from jarilo.model.model import Model
from jarilo.storage import PathLike, read_snapshot, unnest
from jarilo.units.control.snapshotter import BEST, LAST
from jarilo.workflows.run import identity

logger = logging.getLogger("jarilo")


def data_to_resume_on(saved: Mapping[str, Any], data: Dataset, model: Model) -> Dataset:
    """A net that took its width from a table takes the one that the release gave that table."""
    is_later = saved.get("encoding/levels") is not None
    if is_later or data.former is None or _has_trained_on(saved, data):
        return data
    with released.resuming(_released_model(saved)):
        former = data.former()
    if not _has_trained_on(saved, former):
        return data
    logger.warning("This run goes on with its data as release 0.1 read and split them")
    for source in model.inputs.values():
        if source.shape == data.input_shape != former.input_shape:
            source.shape = former.input_shape
            source.allocate(1, "float32")
            for layer in model.layers[1:]:
                layer.output.allocate(layer.output_shape(), "float32")
    splits: dict[str, Any] = former.splits
    return replace(data, **splits, levels=former.levels, schema=former.schema)


@contextmanager
def reading_as_saved(out: PathLike | None) -> Iterator[None]:
    """For building the net of a run to resume, whose table release 0.1 may have read otherwise."""
    files = [Path(out, name) for name in (LAST, BEST)] if out else []
    saved = next((read_snapshot(file) for file in files if os.path.isfile(file)), {})  # noqa: PTH113 (may raise)
    with saving.reading(f"resume {out}"):
        # A later run may have begun with a trained model of that release.
        model = None if saved.get("fits") else _released_model(saved)
    with released.resuming(model):
        yield


def _released_model(saved: Mapping[str, Any]) -> Preprocessing | None:
    is_released = "encoding/schema" in saved and saved.get("encoding/levels") is None
    return Preprocessing.from_state(unnest("encoding", saved)) if is_released else None


def _has_trained_on(saved: Mapping[str, Any], data: Dataset) -> bool:
    return not identity.differences(saved["run"], identity.fingerprints(data))
