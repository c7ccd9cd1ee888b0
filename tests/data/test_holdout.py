import numpy as np
import pytest

from jarilo import JariloError, StandardWorkflow
from jarilo.data import Dataset, Split
from jarilo.units import All2All

LABELS = np.repeat(["a", "b", "c", "d"], [59, 30, 10, 1])
DATA = Dataset(Split(np.arange(100), LABELS))


def test_each_class_has_its_share_and_each_sample_one_place():
    data = DATA.split(validation=0.1, test=0.2)
    counts = [[(x.targets == name).sum() for name in "abcd"] for x in data.splits.values()]
    assert counts == [[41, 21, 7, 1], [6, 3, 1, 0], [12, 6, 2, 0]]
    assert sorted(np.concatenate([x.inputs for x in data.splits.values()])) == [*range(100)]
    assert all((LABELS[x.inputs] == x.targets).all() for x in data.splits.values())


@pytest.mark.parametrize("targets", [LABELS, np.arange(100) / 7, None])
def test_the_seed_alone_decides(targets):
    data = Dataset(Split(np.arange(100), targets))
    first, again, other = (data.split(test=0.2, seed=x).test.inputs.tolist() for x in (1, 1, 2))
    assert first == again != other
    assert len(first) == 20


def test_fit_holds_out_by_the_seed_of_its_run():
    wf = StandardWorkflow(input_shape=1, data=DATA, backend="numpy", progress=False, seed=5)
    All2All(wf, outputs=4)(wf.input)
    wf.fit(validation=0.2)
    held = wf.loader.data.validation.inputs.ravel().tolist()
    assert held == DATA.split(validation=0.2, seed=5).validation.inputs.tolist()


def test_every_class_keeps_a_training_sample():
    assert DATA.split(test=0.99).train.targets.tolist() == ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    ("data", "shares", "cause"),
    [
        (DATA, {"validation": 0.5, "test": 0.5}, "nothing to train on"),
        (DATA, {"test": -0.1}, "test must be"),
        (DATA.split(test=0.1), {"test": 0.1}, "a test set already"),
        (Dataset(Split([1, 2], ["a", "b"])), {"test": 0.5}, "too few"),
    ],
)
def test_impossible_splits_are_refused(data, shares, cause):
    with pytest.raises(JariloError, match=cause):
        data.split(**shares)
