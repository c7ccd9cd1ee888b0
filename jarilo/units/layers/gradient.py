"""GradientUnit: the backward pass of one layer."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.devices.storage import Storage
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.graph import Workflow
from jarilo.units.layers import wiring
from jarilo.units.layers.fusable import Fusable
from jarilo.units.layers.layer import Layer, array_in, shaped_array

_FACTORS = ("err_input_alpha", "err_input_beta")


class _ErrInput(Array):
    """Says why it is empty, if that is because its unit has been told not to fill it."""

    def __init__(self, unit: "GradientUnit") -> None:
        super().__init__()
        self._unit = unit

    def check_is_made(self) -> None:
        if not self and not self._unit.need_err_input:
            raise JariloValueError(
                f"{self._unit.label} makes no err_input, since its need_err_input is False"
            )

    @property
    def storage(self) -> Storage:
        self.check_is_made()
        return super().storage


class GradientUnit(Fusable):
    """Makes `err_input`, and the gradients of the layer's parameters, from `err_output`.

    Given the `forward` layer, it links the attributes in `from_forward` itself. The gradient of a
    parameter `x` is `gradient_x`, summed over the batch. `err_output` is never written.
    """

    view_group = "TRAINER"
    layer: ClassVar[type[Layer]]
    from_forward: ClassVar[tuple[str, ...]] = ("input", "output")
    # The Arrays by which a unit that is wired by hand knows its forward layer.
    identified_by: ClassVar[tuple[str, ...]] = ("input",)
    compiled_in: ClassVar[tuple[str, ...]] = ("need_err_input", "err_input", *_FACTORS)
    numpy_helpers: ClassVar[tuple[str, ...]] = ("blend_err_input",)
    result_attrs: ClassVar[tuple[str, ...]] = ("err_input",)
    input: Array
    output: Array | None
    err_output: Array

    def __init__(
        self,
        workflow: Workflow | None,
        forward: Layer | None = None,
        *,
        need_err_input: bool = True,
        err_input_alpha: float = 1.0,
        err_input_beta: float = 0.0,
        name: str | None = None,
    ) -> None:
        """err_input becomes alpha times the gradient, plus beta times what it held."""
        super().__init__(workflow, name=name)
        self.need_err_input = validation.switch("need_err_input", need_err_input)
        self.err_input_alpha = validation.number("err_input_alpha", err_input_alpha)
        self.err_input_beta = validation.number("err_input_beta", err_input_beta)
        self.err_input: Array = _ErrInput(self)
        self.output = None
        self._allocated: Array | None = None
        self.declare()
        if forward is not None:
            if not isinstance(forward, self.layer):
                raise JariloTypeError(f"it serves a {self.layer.__name__}, not {forward!r}")
            self.link_attrs(forward, *self.from_forward)

    def __init_subclass__(cls, *, of: type[Layer] | None = None) -> None:
        """`class GDConv(GradientUnit, of=Conv)` makes it the gradient unit of Conv."""
        super().__init_subclass__()
        if of is not None:
            cls.layer, of.gradient_unit = of, cls

    @classmethod
    def derive(cls, workflow: Workflow, forward: Layer, *, need_err_input: bool) -> "GradientUnit":
        """The unit for a derived backward graph, in which an update unit changes the weights."""
        return cls(workflow, forward, need_err_input=need_err_input)

    def declare(self) -> None:
        """Demand attributes, and give defaults to those that a forward layer may replace."""
        self.demand("input", "err_output")

    def check_demands(self) -> None:
        super().check_demands()
        if isinstance(self.err_output, _ErrInput):
            self.err_output.check_is_made()

    def err_input_for(self, source: int) -> Array | None:
        """The error of the layer's source of this index, or None if it gets none."""
        return self.err_input

    def take_given(self, check: Callable[[str, Any], Any], **settings: Any) -> None:
        """Keep the settings that are not None, for `match_forward` to compare with the layer's."""
        for name, value in settings.items():
            if value is not None:
                self.data_links.pop(name, None)
                setattr(self, name, check(name, value))

    def _check_input(self) -> None:
        validation.real_dtype("the input", self.require_array("input").dtype)

    def check_err_output(self, shape: Shape, *, like: str = "input") -> None:
        shaped_array(self, "err_output", shape, like=self.require_array(like))

    def check_indices(self, name: str, shape: Shape) -> None:
        if (array := self.require_array(name)).dtype != np.int32:
            raise JariloTypeError(f"{name} must hold int32, not {array.dtype}")
        shaped_array(self, name, shape)

    def allocate_err_input(self) -> None:
        if not validation.switch("need_err_input", self.need_err_input):
            return
        for name in _FACTORS:
            validation.number(name, getattr(self, name))
        err_input, shape, dtype = array_in(self, "err_input"), self.input.shape, self.input.dtype
        # Allocating would wipe out the values that the user has brought to be added to.
        brought = err_input and err_input is not self._allocated
        if brought and (err_input.shape, err_input.dtype) != (shape, dtype):
            raise JariloValueError(f"err_input must be {dtype} of {shape}, but is {err_input}")
        for name in ("err_output", "input", "output"):
            if wiring.overlap(err_input, getattr(self, name)):
                raise GraphError(f"its err_input would overwrite its {name}")
        for unit in wiring.neighbours(self, GradientUnit):
            writes = unit.need_err_input and getattr(unit, "input", None) is self.input
            adds = self.err_input_beta or unit.err_input_beta
            if writes and not adds and wiring.overlap(err_input, unit.err_input):
                raise GraphError(
                    f"it shares its err_input with {unit.label}, and one would overwrite the "
                    "other: give the later one err_input_beta=1"
                )
        self._allocated = err_input.allocate(shape, dtype)

    def blend_err_input(self, gradient: NDArray[Any]) -> None:
        """For `numpy_run`: store the gradient by `err_input_alpha` and `err_input_beta`."""
        blend = self.err_input_alpha * gradient.reshape(self.err_input.shape)
        if self.err_input_beta:
            blend = blend + self.err_input_beta * self.err_input.mem
        self.err_input.assign(blend)

    def match_forward(self, *settings: str) -> Layer | None:
        """The forward layer, if it can be found. It must agree with this unit in `settings`."""
        layers = [
            layer
            for layer in wiring.neighbours(self, self.layer)
            if all(getattr(layer, name) is getattr(self, name) for name in self.identified_by)
        ]
        # Several layers may read one input.
        layers = [layer for layer in layers if layer.output is self.output] or layers
        complaint = None
        for layer in layers:
            for name in settings:
                mine, theirs = getattr(self, name), getattr(layer, name)
                if not np.array_equiv(mine, theirs):
                    complaint = f"its {name} is {mine!r}, but {layer.label}'s is {theirs!r}"
                    break
            else:
                return layer
        if complaint:
            raise GraphError(f"{complaint}: give both the same, or link it with link_attrs")
        return None
