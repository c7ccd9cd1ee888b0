"""Two dense layers that learn one column of a table from the others: a class or a number."""

import inspect
from typing import Any

from jarilo import JariloError, StandardWorkflow
from jarilo.data import read_table
from jarilo.units import All2All


def workflow(
    data: str | None = None,
    hidden: int = 64,
    validation: float = 0.1,
    test: float = 0.2,
    **reading: Any,
) -> StandardWorkflow:
    """Other keywords, such as `label`, `task` and `ignore`, go to `read_table`."""
    if data is None:
        raise JariloError("table needs --data, a table: CSV, JSON Lines or Parquet")
    _, *known = inspect.signature(read_table).parameters
    if unknown := [name for name in reading if name not in known]:
        raise JariloError(f"table has no setting {unknown[0]}, only hidden, {', '.join(known)}")
    table = read_table(data, validation=validation, test=test, **reading)
    rows = len(table.train)
    # A small table is soon learnt by heart, so go slowly on it, and end with the best weights.
    slow = {"lans": 0.003, "lamb": 0.003} if rows < 1000 else {}
    wf = StandardWorkflow(
        input_shape=table.input_shape,
        data=table,
        batch_size=min(max(rows // 32, 16), 256),
        patience=None if table.validation is None else 10,
        lr={"adamw": 0.002, "sgd": 0.01, **slow},
        weights_decay={"lans": 0.01, "lamb": 0.01, "adamw": 0.01, "muon": 0.01, "sgd": 0.0001},
    )
    x = All2All(wf, outputs=hidden, activation="relu")(wf.input)
    x = All2All(wf, outputs=hidden, activation="relu")(x)
    All2All(wf, outputs=table.outputs)(x)
    return wf
