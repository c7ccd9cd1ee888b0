"""What both estimators do: build a net for the data, fit it, predict with it and pickle it."""

import math
import os
import threading
from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state

from jarilo import validation
from jarilo.data import Dataset, Split
from jarilo.data.schema import Schema
from jarilo.errors import JariloValueError
from jarilo.sklearn import inputs
from jarilo.units import All2All
from jarilo.workflows import StandardWorkflow
from jarilo.workflows.settings import Settings

# AdamW's. A small set needs much decay, but can spare no samples to find when to stop.
_RATE, _DECAY_TIMES_ROOT_SAMPLES, _MOST_DECAY = 0.01, 15, 2
_STEPS_PER_EPOCH, _LEAST_BATCH, _MOST_BATCH = 128, 64, 256
# Rough figures, by which a fit stays on numpy if it would end before kernels were built.
_NUMPY_STEP_SECONDS, _NUMPY_FLOPS, _BUILD_SECONDS = 0.002, 3e10, 10
_ROWS_TO_PREDICT = 256

_predicting = threading.Lock()  # A net has one set of Arrays, and estimators must be picklable.


class Estimator(BaseEstimator):
    """A setting of None is chosen by the size of the data. A subclass's constructor sets them."""

    hidden: int | Sequence[int]
    activation: str
    epochs: int | None
    batch_size: int | None
    optimizer: str
    lr: float | None
    weights_decay: float | None
    patience: int | None
    validation: float
    backend: str | None
    random_state: Any
    settings: Mapping[str, Any] | None

    def _train(
        self, split: Split, schema: Schema, outputs: int, needed: Any = (), **loss: Any
    ) -> None:
        """Samples of no weight must not move the scaling, so they go, but for the `needed` rows."""
        if split.weights is not None and not split.weights.all():
            if not split.weights.any():
                raise JariloValueError("all the samples have a weight of zero")
            split = split.subset(np.union1d(np.flatnonzero(split.weights), needed).astype(int))
        hidden = [validation.integer("hidden", x) for x in np.ravel(self.hidden).tolist()]
        data = Dataset(split, schema=schema)
        settings = self._settings(len(split), [*data.input_shape, *hidden, outputs])
        workflow = StandardWorkflow(input_shape=data.input_shape, **loss)
        layer: Any = workflow.input
        for width in hidden:
            layer = All2All(workflow, outputs=width, activation=self.activation)(layer)
        All2All(workflow, outputs=outputs)(layer)
        held = None if self.patience is None else self.validation
        self.history_ = list(workflow.fit(data, validation=held, **settings))
        self.result_ = workflow.result
        self.workflow_ = _loaded(_saved(workflow))  # without the training data

    def _settings(self, samples: int, widths: list[int]) -> dict[str, Any]:
        decay = min(_DECAY_TIMES_ROOT_SAMPLES / math.sqrt(samples), _MOST_DECAY)
        usual = {
            "batch_size": min(max(samples // _STEPS_PER_EPOCH, _LEAST_BATCH), _MOST_BATCH),
            "lr": {"adamw": _RATE},
            "weights_decay": {"adamw": decay},
            "seed": _seed(self.random_state),
            "progress": False,
        }
        names = "epochs", "batch_size", "optimizer", "lr", "weights_decay", "patience", "backend"
        given = {name: x for name in names if (x := getattr(self, name)) is not None}
        settings = {**usual, **given, **(self.settings or {})}
        if "backend" not in settings and not os.environ.get("JARILO_BACKEND"):
            seconds = _numpy_seconds(Settings().override(settings), samples, widths)
            settings["backend"] = "numpy" if seconds < _BUILD_SECONDS else "auto"
        return settings

    def _outputs(self, given: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        encoding = self.workflow_.encoding
        assert encoding is not None and encoding.schema is not None
        samples = inputs.read(inputs.checked(self, given, reset=False), encoding.schema)
        backend = self.backend or "numpy"  # It is on any machine that a pickle may reach.
        with _predicting:
            outputs = self.workflow_.predict(samples, batch_size=_ROWS_TO_PREDICT, backend=backend)
        return outputs.astype(np.float64)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "workflow_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The net goes as a model's file, which every later release opens."""
        state = dict(super().__getstate__())
        if "workflow_" in state:
            state["workflow_"] = _saved(self.workflow_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "workflow_" in state:
            state = state | {"workflow_": _loaded(state["workflow_"])}
        super().__setstate__(state)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def _numpy_seconds(settings: Settings, samples: int, widths: list[int]) -> float:
    """A step makes three products for each layer."""
    flops = 6 * min(settings.batch_size, samples) * sum(a * b for a, b in pairwise(widths))
    return settings.steps_for(samples) * (_NUMPY_STEP_SECONDS + flops / _NUMPY_FLOPS)


def _saved(workflow: StandardWorkflow) -> bytes:
    with TemporaryDirectory() as folder:
        workflow.save(file := Path(folder, "model.safetensors"))
        return file.read_bytes()


def _loaded(contents: bytes) -> StandardWorkflow:
    with TemporaryDirectory() as folder:
        (file := Path(folder, "model.safetensors")).write_bytes(contents)
        return StandardWorkflow.load(file)
