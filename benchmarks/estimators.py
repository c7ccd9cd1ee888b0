"""Cross-validates the default Classifier and Regressor against scikit-learn's MLPs."""

import argparse
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, StratifiedKFold, cross_validate
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jarilo.sklearn import Classifier, Regressor

CLASSES, VALUES = (Classifier, MLPClassifier), (Regressor, MLPRegressor)


class Task(NamedTuple):
    estimators: tuple[type, type]
    data: Callable[..., Any]  # from a `random_state`


def bundled(name: str) -> Callable[..., Any]:
    return lambda random_state: getattr(datasets, f"load_{name}")(return_X_y=True)


def standardized(make: Callable[..., Any]) -> Callable[..., Any]:
    """An MLPRegressor does not scale its targets, and would not reach large ones in time."""

    def data(random_state: int) -> Any:
        inputs, targets = make(random_state=random_state)
        return inputs, (targets - targets.mean()) / targets.std()

    return data


GROUPS = {
    "bundled": {
        **{x: Task(CLASSES, bundled(x)) for x in ("iris", "wine", "breast_cancer", "digits")},
        **{x: Task(VALUES, bundled(x)) for x in ("diabetes", "linnerud")},
    },
    # The defaults were not chosen on any of these.
    "held-out": {
        "make_classification": Task(CLASSES, partial(datasets.make_classification, 500)),
        "make_classification, 4 classes": Task(
            CLASSES, partial(datasets.make_classification, 1500, n_informative=8, n_classes=4)
        ),
        "make_hastie_10_2": Task(CLASSES, partial(datasets.make_hastie_10_2, 1000)),
        "make_circles": Task(CLASSES, partial(datasets.make_circles, 300, noise=0.1)),
        "make_friedman1": Task(
            VALUES, standardized(partial(datasets.make_friedman1, 1000, noise=1))
        ),
        "make_friedman2": Task(
            VALUES, standardized(partial(datasets.make_friedman2, 300, noise=100))
        ),
        "make_regression": Task(
            VALUES, standardized(partial(datasets.make_regression, 500, 50, noise=30))
        ),
    },
}


def compare(task: Task, seed: int, folds: int) -> list[float]:
    """Jarilo's score and the MLP's, which are accuracy or R², and then their seconds for a fit."""
    ours, theirs = (kind(random_state=seed) for kind in task.estimators)
    kind = StratifiedKFold if is_classifier(ours) else KFold
    splitter, data = kind(folds, shuffle=True, random_state=seed), task.data(random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        results = [
            cross_validate(estimator, *data, cv=splitter, error_score="raise")
            for estimator in (ours, make_pipeline(StandardScaler(), theirs))
        ]
    return [result[name].mean() for name in ("test_score", "fit_time") for result in results]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.estimators", description=__doc__)
    parser.add_argument("--data", choices=GROUPS, default="bundled")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="for a mean")
    parser.add_argument("--folds", type=int, default=5)
    options = parser.parse_args(arguments)
    print("| Data | Jarilo | MLP | Jarilo's fit, s | MLP's fit, s |\n|---|--:|--:|--:|--:|")
    for name, task in GROUPS[options.data].items():
        means = np.mean([compare(task, seed, options.folds) for seed in options.seeds], 0)
        print("| {} | {:.3f} | {:.3f} | {:.1f} | {:.1f} |".format(name, *means), flush=True)


if __name__ == "__main__":
    main()
