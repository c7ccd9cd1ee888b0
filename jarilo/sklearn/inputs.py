"""An estimator's X as a net's inputs. scikit-learn checks the columns, which then go by place."""

from typing import Any

import numpy as np
import pyarrow as arrow
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, validate_data

from jarilo.data.files import is_frame
from jarilo.data.lazy import LazySamples, Samples
from jarilo.data.schema import Column, Schema
from jarilo.data.tables.inputs import read_inputs
from jarilo.data.tables.reading import infer_schema


def checked(estimator: Any, given: Any, *, reset: bool) -> Any:
    """A frame as it is, or else a matrix: of floats, maybe sparse, or of cells with text."""
    if not is_frame(given):
        how = {"estimator": estimator, "input_name": "X", "accept_sparse": "csr"}
        if isinstance(given, list | tuple):  # Or numpy would spell out the numbers among text.
            given = np.array(given, object)
        if _has_text(given):
            given = check_array(given, dtype=object, ensure_all_finite=False, **how)
        else:
            gaps = issparse(given) or "allow-nan"
            given = check_array(given, dtype=["float64", "float32"], ensure_all_finite=gaps, **how)
    return validate_data(estimator, given, reset=reset, skip_check_array=True)


def schema_of(given: Any) -> Schema:
    """As in scikit-learn, each column of numbers is an input, and "a" and "A" differ."""
    names = [f"x{place}" for place in range(given.shape[1])]
    if is_frame(given) or given.dtype == object:
        table = given if is_frame(given) else _as_table(given, names)
        texts = _declared_categories(table)
        return infer_schema(table, "output", None, 0, texts, keep_numbers=True, keep_case=True)
    medians = [0.0] * len(names) if issparse(given) else map(_median, given.T)
    return Schema((*names, "output"), "output", tuple(map(Column, names, medians)))


def read(given: Any, schema: Schema) -> Samples:
    names = list(schema.names[:-1])
    fills = [x.fill for x in schema.columns if x == Column(x.name, x.fill)]
    are_plain = len(fills) == len(names) and not is_frame(given) and given.dtype != object
    if not are_plain:
        return read_inputs(_as_table(given, names), schema, len(schema.input_names))
    if issparse(given):
        rows = np.arange(given.shape[0])
        return LazySamples(lambda some: given[some].toarray(), rows, (len(names),), given.dtype)
    gaps = np.isnan(given)
    return np.where(gaps, fills, given) if gaps.any() else given


def _has_text(given: Any) -> bool:
    if not isinstance(given, np.ndarray) or given.dtype.kind not in "UO":
        return False
    return any(isinstance(cell, str) for cell in given.flat)


def _median(values: NDArray[Any]) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if known.size else 0.0


def _declared_categories(frame: Any) -> list[int]:
    """The places of the columns whose type is categorical, be their values numbers or many."""
    if hasattr(frame, "iloc"):
        return [place for place, kind in enumerate(frame.dtypes) if kind.name == "category"]
    kinds = arrow.table(frame).schema.types
    return [place for place, kind in enumerate(kinds) if arrow.types.is_dictionary(kind)]


def _as_table(given: Any, names: list[str]) -> Any:
    if hasattr(given, "iloc"):
        return given.set_axis(names, axis=1)
    if is_frame(given):
        return arrow.table(given).rename_columns(names)
    columns = (given.toarray() if issparse(given) else given).T
    if given.dtype == object:
        columns = [["" if cell is None else str(cell) for cell in cells] for cells in columns]
    return arrow.table([arrow.array(cells, from_pandas=True) for cells in columns], names=names)
