"""Element-wise formulas: written once in numpy calls, and traced to an expression for kernels."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jarilo.errors import JariloTypeError

_SAME_NAME = "exp expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh floor ceil fabs"
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
# A condition is a real 0 or 1, so that it can be a factor, as in numpy. As there, and unlike fmax
# and fmin, a maximum or a minimum lets a NaN through.
_FORMS = {
    **{name: name + "({0})" for name in _SAME_NAME.split()},
    **{name: f"({{0}} {sign} {{1}} ? SPLAT(1) : ZERO)" for name, sign in _COMPARISONS.items()},
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "negative": "(-{0})",
    "square": "({0} * {0})",
    "power": "pow({0}, {1})",
    "absolute": "fabs({0})",
    "arctan": "atan({0})",
    "sign": "({0} > ZERO ? SPLAT(1) : {0} < ZERO ? SPLAT(-1) : {0})",
    "maximum": "((({0} < {1}) | isnan({1})) ? {1} : {0})",
    "minimum": "((({0} > {1}) | isnan({1})) ? {1} : {0})",
    "logaddexp": "(fmax({0}, {1}) + log1p(exp(-fabs({0} - {1}))))",
    "bitwise_and": "({0} * {1})",
    "bitwise_or": "fmax({0}, {1})",
    "invert": "(SPLAT(1) - {0})",
    "where": "({0} != ZERO ? {1} : {2})",
}


def kernel_code(formula: Callable[..., Any], *variables: str) -> str:
    """What `formula` computes, as an expression in the dialect. Each variable is a `realv`."""
    return _code(formula(*map(_Term, variables)))


class _Term(NDArrayOperatorsMixin):
    """Stands in for an array, and notes what is done with it."""

    def __init__(self, code: str) -> None:
        self.code = code

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **more: Any) -> "_Term":
        if method != "__call__" or more.keys() - {"out"}:
            _refuse(f"np.{ufunc.__name__}.{method}")
        return _applied(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, _: Any, operands: Any, more: Any) -> "_Term":
        if function is np.clip and len(operands) == 3:
            x, low, high = operands
            x = x if low is None else _applied("maximum", x, low)
            return x if high is None else _applied("minimum", x, high)
        return _applied(function.__name__, *operands)

    def __bool__(self) -> NoReturn:
        _refuse("an `if`, `max` or `min`")

    def __float__(self) -> NoReturn:
        _refuse("the math module")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        _refuse(f"an array's {name}")


def _applied(name: str, *operands: Any) -> _Term:
    if name not in _FORMS:
        _refuse(f"np.{name}")
    if name == "power" and isinstance(operands[1], Real) and operands[1] in (2, 3, 4):
        return _Term("(" + " * ".join([_code(operands[0])] * round(operands[1])) + ")")
    return _Term(_FORMS[name].format(*map(_code, operands)))


def _code(value: Any) -> str:
    if isinstance(value, _Term):
        return value.code
    if not isinstance(value, Real) or math.isnan(value):
        _refuse(f"a constant of type {type(value).__name__}")
    if math.isinf(value):
        return "SPLAT(-INFINITY)" if value < 0 else "SPLAT(INFINITY)"
    return f"SPLAT(REAL({float(value)!r}))"


def _refuse(what: str) -> NoReturn:
    raise JariloTypeError(
        f"a formula cannot use {what}: it works value by value, with numbers, operators, "
        f"and numpy's {', '.join(sorted([*_FORMS, 'clip']))}"
    )
