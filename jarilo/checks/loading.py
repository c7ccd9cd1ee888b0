"""The rows for the loader."""

from functools import partial

import numpy as np

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.data import Dataset, Split
from jarilo.data.preprocessing import Preprocessing, input_transforms
from jarilo.data.transforms import Labels
from jarilo.units import FullBatchLoader


def _loader(trial: Trial, *, pictures: bool) -> Results:
    def split(count: int) -> Split:
        if pictures:
            images = trial.random.integers(0, 256, (count, 5, 3, 3), np.uint8)
            return Split(images, np.arange(count) % 3)
        return Split(trial.random.normal(5, 2, (count, 19)), trial.random.normal(size=(count, 2)))

    data = Dataset(split(17), test=split(9))
    loader = FullBatchLoader(None, data=data, minibatch_size=7, dtype=trial.dtype)
    loader.initialize(trial.device)
    names = ("minibatch_data", "minibatch_labels" if pictures else "minibatch_targets")
    results = {}
    for index in range(6):  # Three of training and two of test, each ending short, and one more.
        loader.run()
        for name in (*names, "minibatch_indices", "valid_rows"):
            results[f"{name} {index}"] = getattr(loader, name).numpy()
    return results


def _moved_shares(trial: Trial) -> Results:
    images = Split(trial.random.integers(0, 256, (14, 5, 7, 3), np.uint8), np.arange(14) % 3)
    data = Dataset(images, test=images.subset(np.arange(3)), flip=True, shift=2, stream=True)
    loader = FullBatchLoader(
        None, data=data, minibatch_size=13, rank=1, ranks=2, accumulate=2, dtype=trial.dtype
    )
    loader.initialize(trial.device)
    results = {}
    for index in range(5):  # A step in two parts, one with an empty share, the test, and one more.
        loader.run()
        for name in ("minibatch_data", "minibatch_labels", "valid_rows", "global_rows", "position"):
            results[f"{name} {index}"] = getattr(loader, name).numpy()
    return results


def _named_columns(trial: Trial) -> Results:
    draw = trial.random.integers
    inputs = {"image": draw(0, 256, (11, 5, 7, 1), np.uint8), "words": draw(0, 2**31, (11, 3))}
    split = Split(inputs, {"mask": draw(0, 4, (11, 5, 7))}, weights=draw(1, 9, 11))
    data = Dataset(split, flip=True, shift=2, ids=["words"])
    encoding = Preprocessing(input_transforms(data), {"mask": Labels(np.arange(3), ignore=3)})
    loader = FullBatchLoader(
        None, data=data, minibatch_size=7, encoding=encoding, dtype=trial.dtype
    )
    loader.initialize(trial.device)
    results: Results = {}
    for index in range(2):
        loader.run()
        served = {**loader.inputs, **loader.targets, "weights": loader.minibatch_weights}
        results |= {f"{name} {index}": array.numpy() for name, array in served.items()}
    return results


CASES = [
    Case("loader, ids, masks and weights", _named_columns, SINGLE, primary=True),
    Case("loader, pictures and labels", partial(_loader, pictures=True)),
    Case("loader, a table and targets", partial(_loader, pictures=False)),
    Case("loader, moved shares", _moved_shares, SINGLE, primary=True),
]
