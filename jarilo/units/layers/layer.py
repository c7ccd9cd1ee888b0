"""Layer: a unit of the forward graph."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.graph import Unit, Workflow
from jarilo.units.layers.declarations import Role
from jarilo.units.layers.fusable import Fusable
from jarilo.units.layers.minibatch import Minibatch

if TYPE_CHECKING:
    from jarilo.units.layers.gradient import GradientUnit

# Kernels index with 32-bit integers, and a bordered copy may be a few times its source.
MAX_VALUES = 2**29


class Layer(Fusable):
    """Makes `output` from `input`. Calling it with earlier layers links it and infers its shape.

    Each keyword of a layer's constructor is kept in the attribute of that name, which is how the
    layer is saved. `gradient_unit` is the class that derived backward graphs use for it.
    Training leaves a layer as it is while `frozen` is set.
    """

    compiled_in: ClassVar[tuple[str, ...]] = ("output", "minibatch")
    result_attrs: ClassVar[tuple[str, ...]] = ("output",)
    gradient_unit: type[GradientUnit]
    input: Array
    classes: ClassVar[dict[str, type[Layer]]] = {}

    def __init__(self, workflow: Workflow | None, *, name: str | None = None) -> None:
        super().__init__(workflow, name=name)
        self.output = Array()
        self.activation = "linear"  # It only describes the layer, unless that is an ActivatedLayer.
        self.sources: tuple[Layer, ...] = ()
        self.minibatch, self.frozen = Minibatch(), False
        self.demand("input")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Layer.classes[cls.saved_name()] = cls

    def __call__(self, *sources: Layer) -> Layer:
        with self.blamed():
            if self.sources:
                raise GraphError(
                    "it is linked already; to use its weights twice, tie another layer"
                )
            for source in sources:
                if not isinstance(source, Layer):
                    raise JariloTypeError(
                        f"call it with layers or `workflow.input`, not {source!r}"
                    )
                if not source.output:
                    raise GraphError(f"{source.label} has no input yet: call it with one first")
            self.link_inputs(sources)
            self.check_demands()
            self._allocate_output()
            self.link_from(*sources)
        self.sources = sources
        return self

    @property
    def place(self) -> int:
        """A number that tells this layer from the others in its outermost workflow."""
        return 0 if self.workflow is None else self.root.units_of(Layer).index(self)

    def link_inputs(self, sources: tuple[Layer, ...]) -> None:
        if len(sources) != 1:
            raise GraphError(f"it takes one input, not {len(sources)}")
        self.link_attrs(sources[0], ("input", "output"))

    def first_input(self) -> Array:
        return self.require_array("input")

    def output_shape(self) -> Shape:
        """The shape of `output` for the present input, or an error if that does not fit."""
        return self.first_input().shape

    def parameter_names(self) -> tuple[str, ...]:
        """The attributes, each an Array, that training changes."""
        return ()

    def parameter_roles(self) -> dict[str, Role]:
        return {x: Role.MATRIX if x == "weights" else Role.BIAS for x in self.parameter_names()}

    def statistic_names(self) -> tuple[str, ...]:
        """The attributes, each an Array, that the layer itself changes while it trains.

        They are part of the model as parameters are, but have no gradients. Ranks average them.
        """
        return ()

    def parameter_shapes(self) -> dict[str, Shape]:
        """The shapes that the parameters must have for the present input."""
        return {}

    def create_parameters(self) -> None:
        """Fill the parameters and statistics that are empty, and check the others."""

    def prepare(self) -> None:
        self._allocate_output()
        self.create_parameters()

    def _is_training(self) -> bool:
        return bool(self.minibatch.training)

    def state(self) -> dict[str, Any]:
        names = *self.parameter_names(), *self.statistic_names()
        return {name: getattr(self, name) for name in names}

    def settings(self) -> dict[str, Any]:
        """The keywords that construct this layer again."""
        names = list(_keywords(type(self)))
        if missing := [name for name in names if not hasattr(self, name)]:
            raise JariloValueError(
                f"{self.label} cannot be saved: keep each keyword in the attribute of its name, "
                f"as in self.{missing[0]} = {missing[0]}"
            )
        return {name: getattr(self, name) for name in names}

    @classmethod
    def saved_name(cls) -> str:
        """The name in a saved model. A user's class cannot take the place of one of ours."""
        is_ours = cls.__module__.startswith(("jarilo.units.", "jarilo.model."))
        return cls.__name__ if is_ours else f"user.{cls.__name__}"

    def _allocate_output(self) -> None:
        source = self.first_input()
        dtype = validation.real_dtype("the input", source.dtype)
        if not source.shape or not source.size:
            raise JariloValueError(f"the input has shape {source.shape}, and so no samples")
        shape = self.output_shape()
        shapes = {"input": source.shape, "output": shape, **self.parameter_shapes()}
        for name, checked in shapes.items():
            if math.prod(checked) > MAX_VALUES:
                raise JariloValueError(f"{name} of shape {checked} has over {MAX_VALUES:,} values")
        array_in(self, "output").allocate(shape, dtype)


def _keywords(kind: type[Layer]) -> Iterator[str]:
    """What the constructor takes after the workflow. Its ** stands for those of the next base."""
    for cls in kind.mro():
        if constructor := vars(cls).get("__init__"):
            _, *parameters = inspect.signature(constructor).parameters.values()
            named = (p for p in parameters[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
            yield from (parameter.name for parameter in named)
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                return


def array_in(unit: Unit, name: str) -> Array:
    """The attribute `name`, which must be an Array, though it may be empty."""
    if not isinstance(array := getattr(unit, name), Array):
        raise JariloTypeError(f"{name} must be an Array, not {type(array).__name__}")
    return array


def shaped_array(unit: Fusable, name: str, shape: Shape, *, like: Array | None = None) -> Array:
    """As `require_array`, and it must have this shape."""
    if (array := unit.require_array(name, like=like)).shape != shape:
        raise JariloValueError(f"{name} must have shape {shape}, not {array.shape}")
    return array


def image_shape(name: str, array: Array) -> Shape:
    if len(array.shape) != 4:
        raise JariloValueError(
            f"{name} must be images of (height, width, channels), not samples of {array.shape[1:]}"
        )
    return array.shape
