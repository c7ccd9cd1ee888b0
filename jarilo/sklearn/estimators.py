"""Classifier and Regressor. scikit-learn reads an estimator's settings off its own constructor."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from jarilo import validation as checked
from jarilo.data import Split
from jarilo.errors import JariloValueError
from jarilo.sklearn import inputs
from jarilo.sklearn.base import Estimator


class Classifier(ClassifierMixin, Estimator):
    """A dense net that tells classes apart. It scales its inputs, and fills in their gaps.

    `hidden` has the layers' widths. With `patience`, the share `validation` is held out to stop by.
    The other keywords are those of a workflow, and `settings` takes any more for its `fit`.
    """

    def __init__(
        self,
        hidden: int | Sequence[int] = (128, 128),
        *,
        activation: str = "silu",
        class_weight: str | Mapping[Any, float] | None = None,
        label_smoothing: float = 0.05,
        epochs: int | None = None,
        batch_size: int | None = None,
        optimizer: str = "adamw",
        lr: float | None = None,
        weights_decay: float | None = None,
        patience: int | None = None,
        validation: float = 0.1,
        backend: str | None = None,
        random_state: Any = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.hidden, self.activation = hidden, activation
        self.class_weight, self.label_smoothing = class_weight, label_smoothing
        self.epochs, self.batch_size = epochs, batch_size
        self.optimizer, self.lr, self.weights_decay = optimizer, lr, weights_decay
        self.patience, self.validation = patience, validation
        self.backend, self.random_state, self.settings = backend, random_state, settings

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> "Classifier":
        X = inputs.checked(self, X, reset=True)
        y = column_or_1d(_checked_targets(self, X, y, None), warn=True)
        check_classification_targets(y)
        classes, firsts = np.unique(y, return_index=True)
        if len(classes) < 2:
            raise JariloValueError(f"y has one class, {classes.tolist()[0]!r}, and needs two")
        schema = inputs.schema_of(X)
        split = Split(inputs.read(X, schema), _as_labels(np.asarray(y)), sample_weight)
        if self.class_weight is not None:
            given = 1 if split.weights is None else split.weights
            weights = given * compute_sample_weight(self.class_weight, y)
            split = Split(split.inputs, split.targets, weights)
        self._train(split, schema, len(classes), firsts, label_smoothing=self.label_smoothing)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """A column for each of `classes_`."""
        outputs = self._outputs(X)
        # A workflow sorts "9" before "10", and scikit-learn the other way.
        places = {label: place for place, label in enumerate(self.workflow_.classes.tolist())}
        outputs = outputs[:, [places[label] for label in _as_labels(self.classes_).tolist()]]
        return outputs / outputs.sum(1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    """A dense net that predicts one or several numbers, which it scales as it does its inputs.

    `loss` is "mse", "mae" or "huber". The other keywords are as for `Classifier`.
    """

    def __init__(
        self,
        hidden: int | Sequence[int] = (128, 128),
        *,
        activation: str = "silu",
        loss: str = "mse",
        epochs: int | None = None,
        batch_size: int | None = None,
        optimizer: str = "adamw",
        lr: float | None = None,
        weights_decay: float | None = None,
        patience: int | None = None,
        validation: float = 0.1,
        backend: str | None = None,
        random_state: Any = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.hidden, self.activation, self.loss = hidden, activation, loss
        self.epochs, self.batch_size = epochs, batch_size
        self.optimizer, self.lr, self.weights_decay = optimizer, lr, weights_decay
        self.patience, self.validation = patience, validation
        self.backend, self.random_state, self.settings = backend, random_state, settings

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> "Regressor":
        loss = checked.choice("loss", self.loss, ("mse", "mae", "huber"))
        X = inputs.checked(self, X, reset=True)
        targets = _checked_targets(self, X, y, np.float64)
        columns = targets.reshape(len(targets), -1)
        schema = inputs.schema_of(X)
        split = Split(inputs.read(X, schema), columns, sample_weight)
        self._train(split, schema, columns.shape[1], loss=loss)
        self._target_shape = targets.shape[1:]
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Each row has the shape that a row of y had."""
        return self._outputs(X).reshape(-1, *self._target_shape)


def _checked_targets(estimator: Estimator, X: Any, y: Any, dtype: Any) -> NDArray[Any]:
    if y is None:  # in the words that scikit-learn looks for
        name = type(estimator).__name__
        raise JariloValueError(f"{name} requires y to be passed, but the target y is None")
    y = check_array(y, dtype=dtype, ensure_2d=False, estimator=estimator, input_name="y")
    check_consistent_length(X, y)
    return y


def _as_labels(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.dtype.kind in "iu" else values.astype(str)
