"""Checks of what a user's stage declares. Each error says how to mend it."""

import dataclasses
import inspect
from collections.abc import Mapping
from functools import cache

from jarilo.compression.stage import Stage
from jarilo.compression.wire.outputs import Output
from jarilo.errors import JariloTypeError, JariloValueError

_CALLS = {
    "outputs": ("shape",),
    "encode": ("x", "params"),
    "decode": ("encoded", "params", "num_summands=None", "shape=None"),
}


@cache
def check_class(kind: type[Stage]) -> None:
    title, fields = kind.__name__, [field.name for field in dataclasses.fields(kind)]
    if "name" in fields:
        raise JariloTypeError(f"the name of {title} is no argument: write it without a type")
    if "name" not in vars(kind):
        raise JariloTypeError(f'{title} needs a name for specs: add name = "{title.lower()}"')
    has_arguments = "__init__" in vars(kind) or any(
        "ClassVar" not in str(note) for note in inspect.get_annotations(kind).values()
    )
    if has_arguments and "__dataclass_fields__" not in vars(kind):
        raise JariloTypeError(f"{title} needs @dataclass(frozen=True) above its class line")
    if inspect.isabstract(kind):
        raise JariloTypeError(f"{title} must define {', '.join(sorted(kind.__abstractmethods__))}")
    for method, arguments in _CALLS.items():
        try:
            inspect.signature(getattr(kind, method)).bind("self", *arguments)
        except TypeError:
            raise JariloTypeError(
                f"{title} must define {method}(self, {', '.join(arguments)})"
            ) from None


def check_declarations(stage: Stage) -> None:
    if not isinstance(stage, Stage):
        raise JariloTypeError(f"expected a stage, such as Hadamard(), not {stage!r}")
    check_class(type(stage))
    outputs, keys = stage.outputs((1,)), stage.compressible_tensors_keys
    if not isinstance(outputs, Mapping) or not all(isinstance(o, Output) for o in outputs.values()):
        raise JariloTypeError(
            f"outputs of {stage.name} must return a dictionary of Values, Codes, Positions or "
            f"Integers, not {outputs!r}"
        )
    if not isinstance(keys, tuple | list) or not set(keys) <= set(outputs):
        raise JariloValueError(
            f"compressible_tensors_keys of {stage.name} must be a tuple of some of its outputs "
            f"({', '.join(outputs)}), not {keys!r}"
        )
    for flag in "is_biased", "commutes_with_sum", "decode_needs_input_shape":
        if callable(getattr(stage, flag)):
            raise JariloTypeError(f"{flag} of {stage.name} must be True, False or a @property")
