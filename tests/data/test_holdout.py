import shutil
from pathlib import Path

import numpy as np
import pytest

from jarilo import JariloError, StandardWorkflow
from jarilo.data import Dataset, Split
from jarilo.units import All2All
from tests.workflows.nets import blobs, dense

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
    wf.fit(validation=0.2, epochs=1)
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


def test_data_without_copies_split_as_in_release_0_1():
    data = DATA.split(validation=0.05, test=0.1, seed=3)
    assert data.validation.inputs.tolist() == [9, 24, 47, 67, 97]
    assert data.test.inputs.tolist() == [26, 30, 36, 39, 42, 48, 70, 74, 85, 96]


def assert_apart(data):
    sets = [{(x + 0).tobytes() for x in split.inputs[:]} for split in data.splits.values()]
    assert len(set.union(*sets)) == sum(map(len, sets))


RANDOM = np.random.default_rng(0)
NOISE = {
    "rows": RANDOM.normal(size=(80, 5)),
    "one column": RANDOM.normal(size=80),
    "counts": RANDOM.integers(0, 1000, (80, 2)),
    "switches": (RANDOM.permutation(256)[:80, np.newaxis] >> np.arange(8) & 1).astype(bool),
    "images": RANDOM.integers(0, 256, (80, 4, 4, 1), np.uint8),
}
TARGETS = {"labels": np.arange(80) % 2, "prices": np.arange(80) * 7, "values": np.arange(80) / 7}


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize("inputs", NOISE)
def test_copies_share_a_split(inputs, targets):
    rows = np.random.default_rng(1).permutation(320) % 80
    data = Dataset(Split(NOISE[inputs][rows], TARGETS[targets][rows]))
    data = data.split(validation=0.1, test=0.2)
    assert_apart(data)
    assert [len(split) for split in data.splits.values()] == [224, 32, 64]
    if targets == "labels":
        assert [split.targets.mean() for split in data.splits.values()] == [0.5] * 3


def test_copies_are_equal_inputs_whatever_their_labels_zeros_or_place(tmp_path):
    rows = np.column_stack([NOISE["rows"], np.zeros(80)])
    np.save(tmp_path / "x.npy", np.asfortranarray([*rows, *(rows * [1, 1, 1, 1, 1, -1])]))
    inputs = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_apart(Dataset(Split(inputs, np.arange(160) % 3)).split(test=0.3))


@pytest.mark.parametrize("seed", range(8))
def test_a_row_that_is_half_of_the_data_does_not_swamp_a_split(seed):
    data = Dataset(Split(NOISE["rows"][[0] * 81 + [*range(1, 80)]])).split(test=0.2, seed=seed)
    assert_apart(data)
    assert len(data.test) == 32


@pytest.mark.parametrize("rows", [[[0, 0], [0, 1], [1, 0], [1, 1]], np.eye(50), [0.1, 0.2, 0.5, 1]])
def test_every_row_of_a_few_categories_is_trained_on(rows):
    kinds = np.arange(1000) % len(rows)
    data = Dataset(Split(np.array(rows)[kinds], kinds % 3 == 0)).split(test=0.2)
    assert (len(np.unique(data.train.inputs, axis=0)), len(data.test)) == (len(rows), 200)


def test_classes_of_one_image_each_are_still_split(caplog):
    data = Dataset(Split(NOISE["images"][[0, 1] * 10], ["a", "b"] * 10)).split(test=0.2)
    assert sorted(data.test.targets) == ["a", "a", "b", "b"]
    assert "Too few samples differ" in caplog.text


def test_fit_keeps_copies_together():
    inputs = np.random.default_rng(0).normal(size=(100, 4)).repeat(4, axis=0)
    wf = dense(outputs=2, batch_size=64)
    wf.fit(inputs, np.arange(400) // 4 % 2, test=0.2, epochs=1)
    assert_apart(wf.loader.data)


def test_a_run_of_release_0_1_resumes_on_the_split_that_it_began_with(tmp_path):
    saved = Path(__file__).with_name("released") / "copies.safetensors"
    shutil.copy(saved, tmp_path / "last.safetensors")
    inputs, labels = blobs()
    inputs, labels = np.tile(np.round(inputs * 64) / 64, (3, 1)), np.tile(labels, 3)
    run = {"validation": 0.1, "test": 0.2, "out": tmp_path, "resume": True}
    for epochs in (2, 3):
        wf = dense()
        wf.fit(inputs, labels, epochs=epochs, **run)
        assert (wf.result["steps"], len(wf.decision.history)) == (8 * epochs, epochs)
    with pytest.raises(JariloError, match="the saved run has training data"):
        dense().fit(inputs + 1, labels, epochs=4, **run)
