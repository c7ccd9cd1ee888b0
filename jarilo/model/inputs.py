"""Input: the layer through which samples enter a net."""

from collections.abc import Mapping

from jarilo import validation
from jarilo.data.dataset import INPUT
from jarilo.devices import Shape
from jarilo.errors import GraphError, JariloValueError
from jarilo.graph import Workflow
from jarilo.units import Layer

Shapes = int | Shape | Mapping[str, int | Shape]


class Input(Layer, saved_as="Input"):
    """Where samples enter. The loader, or `predict`, writes its `output`.

    One of `integers`, such as tokens, is never scaled and has no gradient.
    """

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        shape: int | Shape,
        integers: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, name=name)
        self.shape = validation.integers("input_shape", shape)
        self.integers = validation.switch("integers", integers)
        self.allocate(1, "float32")
        self.undemand("input")

    def allocate(self, rows: int, dtype: str) -> None:
        self.output.allocate((rows, *self.shape), "int32" if self.integers else dtype)

    def link_inputs(self, sources: tuple[Layer, ...]) -> None:
        raise GraphError("it takes no input")

    def prepare(self) -> None:
        pass

    def numpy_run(self) -> None:
        pass

    kernel_run = numpy_run


def make_inputs(
    workflow: Workflow, shapes: Shapes, dtypes: str | Mapping[str, str] | None
) -> dict[str, Input]:
    named = shapes if isinstance(shapes, Mapping) else {INPUT: shapes}
    types = dtypes if isinstance(dtypes, Mapping) else dict.fromkeys(named, dtypes or "float32")
    for name, dtype in types.items():
        validation.choice("a key of input_dtype", name, named)
        validation.choice("input_dtype", dtype, ("float32", "float64", "int32", "int64"))
    return {
        checked_name("an input", name): Input(
            workflow,
            shape=shape,
            integers=types.get(name, "").startswith("int"),
            name=None if name == INPUT else name,
        )
        for name, shape in named.items()
    }


def checked_name(what: str, name: object) -> str:
    """It becomes part of the keys of scores and of saved files."""
    if not isinstance(name, str) or not name or "/" in name:
        raise JariloValueError(f"the name of {what} must be text without a slash, not {name!r}")
    return name
