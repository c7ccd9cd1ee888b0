import gzip
import io

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.data import read_arrays, read_samples
from jarilo.data.lazy import LazySamples

X, Y = np.arange(24.0).reshape(4, 3, 2), np.array(["a", "b", "a", "b"])


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def npz(*unnamed, **named):
    np.savez_compressed(file := io.BytesIO(), *unnamed, **named)
    return file.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(contents, name="data"):
        (tmp_path / name).write_bytes(contents)
        return tmp_path / name

    return save


IDX = b"\0\0\x08\x03" + np.array(X.shape, ">u4").tobytes() + X.astype(np.uint8).tobytes()
FILES = [npy(X), npy(np.asfortranarray(X.astype(">f4"))), npz(any=X), npz(X, Y), IDX]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("contents", FILES, ids=range(len(FILES)))
def test_the_contents_tell_the_format(saved, contents, pack):
    path = saved(pack(contents))
    train = read_arrays(path, saved(npy(Y), "labels")).train
    assert (train.inputs.tolist(), train.targets.tolist()) == (X.tolist(), Y.tolist())
    assert read_samples(path, None, (3, 2)).inputs.tolist() == X.tolist()


def test_names_tell_the_splits(saved, caplog):
    data = read_arrays(saved(npz(X_train=X, y_train=Y, val_images=X[:1], val_labels=Y[:1], k=1)))
    assert {name: len(x) for name, x in data.splits.items()} == {"train": 4, "validation": 1}
    assert "left out k" in caplog.text


def test_a_lone_sample_gets_its_axis(saved):
    assert read_samples(saved(npy(X[0])), None, (3, 2)).inputs.shape == (1, 3, 2)


def test_a_large_file_stays_on_the_disk_and_is_checked_as_it_is_read(saved, monkeypatch):
    monkeypatch.setattr("jarilo.data.arrays.memory_budget", lambda: 0)
    inputs = read_arrays(saved(npy(np.where(X == 20, np.nan, X)))).train.inputs
    assert isinstance(inputs, LazySamples)
    assert inputs[:3].tolist() == X[:3].tolist()
    with pytest.raises(JariloError, match="data must be finite, but sample 3 has nan"):
        inputs[2:]
    with pytest.raises(JariloError, match="data cannot be read as arrays"):
        read_arrays(saved(npy(X)[:-1]))


@pytest.mark.parametrize("budget", [0, 2**20])
@pytest.mark.parametrize("values", [X.T, X.astype(">i2"), X > 9], ids=["fortran", "big", "bool"])
def test_any_layout_gives_the_same_values(saved, monkeypatch, budget, values):
    monkeypatch.setattr("jarilo.data.arrays.memory_budget", lambda: budget)
    for contents in npy(values), npz(values), gzip.compress(npy(values)):
        assert read_arrays(saved(contents)).train.inputs[:].tolist() == values.tolist()


BROKEN = {
    "pickled objects": npy(np.array([{}])),
    "could run code": npz(x=X, y=np.array([{}] * 4)),
    "cannot be read as": npy(X)[:-1],
    "more in it than an array of shape": npy(X) * 2,
    "cannot be read as arrays": npy(X)[:20],
    "cannot be read": npz(X, Y)[:-30],
    "not an NPY, NPZ or IDX": b"",
    "not clear what a, b are": npz(a=X, b=Y),
    "both x and images": npz(x=X, images=X),
    "no test inputs": npz(x=X, y=Y, y_test=Y),
    "4 inputs but 3 targets": npz(X, Y[1:]),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_what_is_broken_is_named(saved, cause):
    with pytest.raises(JariloError, match=f"data.*{cause}"):
        read_arrays(saved(BROKEN[cause]))
