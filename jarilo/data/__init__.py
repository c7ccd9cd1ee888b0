"""Data sets, and the readers of the files that they come from."""

from typing import TYPE_CHECKING

from jarilo.data.arrays import read_arrays
from jarilo.data.corpus import read_corpus
from jarilo.data.dataset import Dataset, Split
from jarilo.data.fashion import fashion_mnist
from jarilo.data.idx import read_idx
from jarilo.data.images import read_images
from jarilo.data.new_samples import read_samples
from jarilo.data.tables.writing import write_csv
from jarilo.data.tokenizer import Tokenizer

__all__ = [
    "Dataset",
    "Split",
    "Tokenizer",
    "fashion_mnist",
    "read_arrays",
    "read_corpus",
    "read_idx",
    "read_images",
    "read_samples",
    "read_table",
    "read_texts",
    "write_csv",
]

if TYPE_CHECKING:
    from jarilo.data.prose import read_texts
    from jarilo.data.tables.reading import read_table
else:

    def __getattr__(name: str) -> object:
        if name not in ("read_table", "read_texts"):
            raise AttributeError(f"module 'jarilo.data' has no attribute {name!r}")
        from jarilo.data import prose  # Arrow takes long to import.
        from jarilo.data.tables import reading

        return reading.read_table if name == "read_table" else prose.read_texts
