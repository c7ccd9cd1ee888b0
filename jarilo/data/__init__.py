"""Data sets, and the readers of the files that they come from."""

from jarilo.data.arrays import read_arrays
from jarilo.data.dataset import Dataset, Split
from jarilo.data.fashion import fashion_mnist
from jarilo.data.idx import read_idx
from jarilo.data.images import read_images
from jarilo.data.new_samples import read_samples
from jarilo.data.tables import read_table
from jarilo.data.tables.writing import write_csv

__all__ = [
    "Dataset",
    "Split",
    "fashion_mnist",
    "read_arrays",
    "read_idx",
    "read_images",
    "read_samples",
    "read_table",
    "write_csv",
]
