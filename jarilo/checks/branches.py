"""The rows for Activation, Multiply, Concat and Cutter."""

from jarilo.checks.case import SINGLE
from jarilo.checks.layers import BLEND, LayerCase
from jarilo.units import Activation, Concat, Cutter, Multiply

_SHAPE = (3, 7, 5)

BRANCH_CASES = [
    LayerCase("activation, gelu", Activation, _SHAPE, {"activation": "gelu"}, BLEND, primary=True),
    *(
        LayerCase(f"activation, {name}", Activation, _SHAPE, {"activation": name}, dtypes=SINGLE)
        for name in ("asinh", "sincos")
    ),
    # Its tail begins at 3, which one in 370 of the values exceeds.
    LayerCase(
        "activation, tanhlog", Activation, (3, 999), {"activation": "tanhlog"}, dtypes=SINGLE
    ),
    LayerCase(
        "activation, leaky_relu",
        Activation,
        _SHAPE,
        {"activation": "leaky_relu", "factor": 0.2},
        dtypes=SINGLE,
    ),
    LayerCase("multiply", Multiply, _SHAPE, {}, inputs=2, primary=True),
    LayerCase("concat", Concat, (2, 3, 19), {}, inputs=[(2, 3, 1), (2, 3, 16)]),
    LayerCase("concat, rows", Concat, (2, 3, 5, 2), {"axis": 1}, inputs=[(2, 4, 5, 2)]),
    LayerCase("cutter", Cutter, (2, 6, 13, 5), {"padding": (4, 2, 1, 1)}, BLEND),
]

CASES = [case.row() for case in BRANCH_CASES]
