"""The row for the loader's shares, flips, shifts and streaming."""

import numpy as np

from jarilo.checks.case import Case, Results, Trial
from jarilo.data import Dataset, Split
from jarilo.units import FullBatchLoader


def _moved_shares(trial: Trial) -> Results:
    images = Split(trial.random.integers(0, 256, (14, 5, 7, 3), np.uint8), np.arange(14) % 3)
    data = Dataset(images, test=images.subset(np.arange(3)), flip=True, shift=2, stream=True)
    loader = FullBatchLoader(
        None, data=data, minibatch_size=13, rank=1, ranks=2, accumulate=2, dtype=trial.dtype
    )
    loader.initialize(trial.device)
    results = {}
    for turn in range(5):  # A step in two parts, one with an empty share, the test, and one more.
        loader.run()
        for name in ("minibatch_data", "minibatch_labels", "valid_rows", "global_rows", "position"):
            results[f"{name} {turn}"] = getattr(loader, name).numpy()
    return results


CASES = [Case("loader, moved shares", _moved_shares, ("float32",), primary=True)]
