"""Fashion-MNIST, of Xiao, Rasul and Vollgraf (2017), and other data sets in MNIST's four files."""

from pathlib import Path

import numpy as np

from jarilo.data.dataset import Dataset, Split
from jarilo.data.download import RemoteFile, download
from jarilo.data.files import as_path
from jarilo.data.idx import read_idx
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike, cache_directory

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
FILES = (
    RemoteFile(
        "train-images-idx3-ubyte",
        size=47_040_016,
        sha256="c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    ),
    RemoteFile(
        "train-labels-idx1-ubyte",
        size=60_008,
        sha256="bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    ),
    RemoteFile(
        "t10k-images-idx3-ubyte",
        size=7_840_016,
        sha256="5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    ),
    RemoteFile(
        "t10k-labels-idx1-ubyte",
        size=10_008,
        sha256="0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
)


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
    try:
        return _find_files(DEBIAN_FOLDER)
    except JariloValueError:
        pass
    return [download(file, MIRRORS, cache_directory() / "fashion-mnist") for file in FILES]


def _find_files(folder: Path) -> list[Path]:
    try:
        # Of two spellings the later wins, and this order puts a file after its slower `.gz` twin.
        entries = sorted(folder.iterdir(), key=lambda path: (path.suffix.lower() != ".gz", path))
        found = {_usual_name(path): path for path in entries if path.is_file()}
    except OSError as error:
        raise JariloValueError(
            f"cannot read the data folder {folder}: {error.strerror or error}"
        ) from error
    if missing := [file.name for file in FILES if file.name not in found]:
        raise JariloValueError(f"{folder} lacks {', '.join(missing)} (with or without .gz)")
    return [found[file.name] for file in FILES]


def _usual_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").replace(".", "-")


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
