"""An element-wise layer's formula in ONNX. `jarilo/ops/formula.py` traces the same for kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jarilo.interop.onnx_export.graph import Graph, Operand
from jarilo.ops.formula import kernel_code
from jarilo.units import Elementwise

_OPERATORS = {
    **{x: x.title() for x in "exp log sqrt sin cos tan sinh cosh tanh floor ceil sign".split()},  # noqa: SIM905
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"negative": "Neg", "absolute": "Abs", "fabs": "Abs", "arctan": "Atan"},
    **{"maximum": "Max", "minimum": "Min", "bitwise_and": "Mul", "bitwise_or": "Max"},
}
# A condition is a real 0 or 1, as in the kernels.
_COMPARISONS = {
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "equal": "Equal",
}
_COMPOSED: dict[str, Callable[..., Any]] = {
    "expm1": lambda x: np.exp(x) - 1,
    "log1p": lambda x: np.log(1 + x),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": lambda x, y: np.maximum(x, y) + np.log1p(np.exp(-abs(x - y))),
    "square": lambda x: x * x,
    "invert": lambda x: 1 - x,
    "not_equal": lambda x, y: ~(x == y),
}


def elementwise(graph: Graph, layer: Elementwise, x: str) -> str:
    kernel_code(layer.formula, "x")  # which refuses what no formula may use
    shape, source = layer.output.shape[1:], layer.sources[0]
    y = _Term(graph, x).operand_for(layer.formula(_Term(graph, x)))
    if not isinstance(y, str):
        y = graph.add("Expand", y, graph.add("Shape", x))
    if shape == source.output.shape[1:]:
        return y
    return graph.channels_first(graph.reshape(graph.channels_last(y, source), shape), layer)


class _Term(NDArrayOperatorsMixin):
    """Stands in for an array, and adds nodes for what is done with it."""

    def __init__(self, graph: Graph, value: str) -> None:
        self.graph, self.value = graph, value

    @staticmethod
    def operand_for(x: Any) -> Operand:
        return x.value if isinstance(x, _Term) else float(x)

    def __array_ufunc__(self, ufunc: np.ufunc, _: str, *operands: Any, **more: Any) -> Any:
        if (name := ufunc.__name__) in _COMPOSED:
            return _COMPOSED[name](*operands)
        if name in _COMPARISONS:
            truth = self._node(_COMPARISONS[name], *operands)
            return _Term(self.graph, self.graph.cast(truth.value, "float32"))
        return self._node(_OPERATORS[name], *operands)

    def __array_function__(self, function: Any, _: Any, operands: Any, more: Any) -> "_Term":
        if function is np.clip:
            x, low, high = operands
            x = x if low is None else self._node("Max", x, low)
            return x if high is None else self._node("Min", x, high)
        condition, chosen, other = operands  # np.where is the only other function.
        return self._node("Where", self._node("Equal", condition, 0), other, chosen)

    def _node(self, operator: str, *operands: Any) -> "_Term":
        return _Term(self.graph, self.graph.add(operator, *map(self.operand_for, operands)))
