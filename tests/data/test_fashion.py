import gzip

import numpy as np
import pytest

from jarilo.data import fashion, fashion_mnist
from jarilo.errors import JariloValueError
from tests.data.idx_files import assert_is_tiny_mnist, idx_bytes, tiny_mnist

SPELLINGS = {
    "usual": lambda name: name,
    "gz": lambda name: f"{name}.gz",
    "dotted": lambda name: name.replace("-idx", ".idx"),
    "capitals": lambda name: f"{name.replace('-idx', '.idx')}.gz".upper(),
}


@pytest.fixture
def folder(tmp_path):
    for name, array in tiny_mnist().items():
        (tmp_path / name).write_bytes(idx_bytes(array))
    return tmp_path


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_reads_a_folder_however_it_is_spelt_and_packed(tmp_path, spelling, pack):
    for name, array in tiny_mnist().items():
        (tmp_path / SPELLINGS[spelling](name)).write_bytes(pack(idx_bytes(array)))
    assert_is_tiny_mnist(fashion_mnist(str(tmp_path)))


def test_an_unpacked_file_goes_before_its_gz_twin_and_folders_are_passed_over(folder):
    for name in tiny_mnist():
        (folder / f"{name}.gz").write_bytes(b"never read")
        (folder / SPELLINGS["dotted"](name)).mkdir()
    assert_is_tiny_mnist(fashion_mnist(folder))


def test_debians_folder_is_the_default(folder, monkeypatch):
    monkeypatch.setattr(fashion, "DEBIAN_FOLDER", folder)
    assert_is_tiny_mnist(fashion_mnist())
    assert fashion_mnist().class_names[9] == "Ankle boot"
    assert fashion_mnist(folder).class_names is None


def test_every_missing_file_is_named(folder):
    (folder / "train-labels-idx1-ubyte").unlink()
    (folder / "t10k-images-idx3-ubyte").unlink()
    with pytest.raises(JariloValueError) as caught:
        fashion_mnist(folder)
    assert f"{folder} lacks train-labels-idx1-ubyte, t10k-images-idx3-ubyte " in str(caught.value)


@pytest.mark.parametrize("name", ["absent", "train-images-idx3-ubyte"])
def test_what_is_no_folder_is_refused(folder, name):
    with pytest.raises(JariloValueError, match=f"cannot read the data folder .*{name}"):
        fashion_mnist(folder / name)


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("t10k-labels-idx1-ubyte", np.zeros(3, np.uint8), "3 labels for 2 images"),
        ("t10k-labels-idx1-ubyte", np.zeros(2, np.float32), "whole numbers, but holds float32"),
        ("t10k-labels-idx1-ubyte", np.zeros((2, 3, 4), np.uint8), r"shape \(2, 3, 4\)"),
        ("train-images-idx3-ubyte", np.zeros(5, np.uint8), r"uint8 images.*shape \(5,\)"),
        ("train-images-idx3-ubyte", np.zeros((5, 3, 4), np.int16), "uint8 images.*holds int16"),
        ("train-images-idx3-ubyte", np.zeros((0, 3, 4), np.uint8), "one or more"),
        ("t10k-images-idx3-ubyte", np.zeros((2, 4, 3), np.uint8), r"\(3, 4\), but .* \(4, 3\)"),
    ],
)
def test_a_file_that_does_not_fit_is_named(folder, name, array, cause):
    (folder / name).write_bytes(idx_bytes(array))
    with pytest.raises(JariloValueError, match=cause) as caught:
        fashion_mnist(folder)
    assert str(folder / name) in str(caught.value)


@pytest.mark.skipif(not fashion.DEBIAN_FOLDER.is_dir(), reason="needs dataset-fashion-mnist")
def test_the_real_data_are_read():
    dataset = fashion_mnist()
    for split, count in [(dataset.train, 60_000), (dataset.test, 10_000)]:
        assert split.inputs.shape == (count, 28, 28, 1)
        assert np.bincount(split.targets).tolist() == [count // 10] * 10
