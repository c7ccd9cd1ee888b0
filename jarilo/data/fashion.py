"""Fashion-MNIST, of Xiao, Rasul and Vollgraf (2017), and other data sets in MNIST's four files."""

import gzip
import os
import tempfile
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

import numpy as np

from jarilo.data.dataset import Dataset, Split
from jarilo.data.files import as_path
from jarilo.data.idx import read_idx
from jarilo.errors import JariloError, JariloValueError
from jarilo.storage import PathLike, cache_directory, write_atomically

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
# Both are the authors' own. The second has no TLS, which the checksums make up for.
MIRRORS = (
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
)
CLASS_NAMES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
# With the authors' MD5 checksums of the gzipped files.
FILES = {
    "train-images-idx3-ubyte": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte": "25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte": "bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte": "bb300cfdad3c16e7a12a480ee83cd310",
}


def fashion_mnist(folder: PathLike | None = None) -> Dataset:
    """A train and a test split of labelled uint8 images, each of shape (rows, columns, 1).

    `folder` holds four IDX files with MNIST's names, gzipped or not, of any image size and count.
    Without one, this reads Debian's dataset-fashion-mnist, or else downloads into the cache.
    """
    paths = _default_files() if folder is None else _find_files(as_path(folder))
    train_images, train_labels, test_images, test_labels = paths
    train, test = _read_split(train_images, train_labels), _read_split(test_images, test_labels)
    if (train_size := train.inputs.shape[1:3]) != (test_size := test.inputs.shape[1:3]):
        raise JariloValueError(
            f"{train_images} has images of shape {train_size}, but {test_images} of {test_size}"
        )
    names = CLASS_NAMES if folder is None else None  # A folder may hold MNIST's digits.
    return Dataset(train=train, test=test, full_scale=255, class_names=names)


def _default_files() -> list[Path]:
    with suppress(JariloValueError):
        return _find_files(DEBIAN_FOLDER)
    paths = [cache_directory() / "fashion-mnist" / name for name in FILES]
    for path in filterfalse(os.path.isfile, paths):
        contents = gzip.decompress(_download(path.name))
        try:
            write_atomically(path, contents)
        except JariloError as error:
            raise JariloError(f"{error}. Set JARILO_CACHE to a folder you can write to") from error
    return paths


def _download(name: str) -> bytes:
    import pooch  # type: ignore[import-untyped]

    failures = ""
    for url in (f"{mirror}{name}.gz" for mirror in MIRRORS):
        try:
            with tempfile.TemporaryDirectory() as folder:
                return Path(pooch.retrieve(url, f"md5:{FILES[name]}", path=folder)).read_bytes()
        except (OSError, ValueError) as error:
            failures += f"  {url}: {error}\n"
    raise JariloError(
        f"cannot download {name}:\n{failures}Get the data set's files another way, and name "
        "their folder (--data on the command line)"
    )


def _find_files(folder: Path) -> list[Path]:
    try:
        # Of two spellings the later wins, and this order puts a file after its slower `.gz` twin.
        entries = sorted(folder.iterdir(), key=lambda path: (path.suffix.lower() != ".gz", path))
        found = {
            x.name.lower().removesuffix(".gz").replace(".", "-"): x for x in entries if x.is_file()
        }
    except OSError as error:
        raise JariloValueError(
            f"cannot read the data folder {folder}: {error.strerror or error}"
        ) from error
    if missing := [name for name in FILES if name not in found]:
        raise JariloValueError(f"{folder} lacks {', '.join(missing)} (with or without .gz)")
    return [found[name] for name in FILES]


def _read_split(images_path: Path, labels_path: Path) -> Split:
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.dtype != np.uint8 or images.ndim != 3 or not images.size:
        raise JariloValueError(
            f"{images_path} should hold one or more uint8 images, as (count, rows, columns), "
            f"but holds {images.dtype} values of shape {images.shape}"
        )
    if labels.dtype.kind not in "iu" or labels.ndim != 1:
        raise JariloValueError(
            f"{labels_path} should hold a list of whole numbers, "
            f"but holds {labels.dtype} values of shape {labels.shape}"
        )
    if len(labels) != len(images):
        raise JariloValueError(
            f"{labels_path} has {len(labels):,} labels for {len(images):,} images in {images_path}"
        )
    return Split(images[..., np.newaxis], labels)
