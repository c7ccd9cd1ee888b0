"""WeightedGradient: the backward pass of a layer with weights."""

from collections.abc import Mapping
from typing import Any, ClassVar

from jarilo import validation
from jarilo.devices import Array, Shape
from jarilo.errors import GraphError
from jarilo.graph import Workflow
from jarilo.graph.unit import arrays_in
from jarilo.ops import Divisor, Epilogue, Product
from jarilo.ops.activations import ACTIVATIONS
from jarilo.storage import State
from jarilo.units.layers import wiring
from jarilo.units.layers.activated import checked_activation
from jarilo.units.layers.delta import Delta
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.in_place import SWITCHES, InPlaceUpdate
from jarilo.units.layers.layer import Layer, array_in, shaped_array
from jarilo.units.layers.rivals import refuse_rivals

_SWITCHES = ("need_gradient_weights", *SWITCHES)
_LAYOUT = ("activation", "weights_transposed")
_ARRAYS = ("output", "slopes", "bias", "gradient_weights", "gradient_bias", "rate_scale")


class WeightedGradient(GradientUnit):
    """Makes `err_input`, `gradient_weights` and `gradient_bias`.

    With `apply_gradient` it then changes the weights by the rule of SGDUpdate, whose settings it
    has as attributes that may change between runs. The bias takes the weights' settings unless it
    has its own, except that it has no decay by default. `include_bias=False` leaves it alone.
    """

    from_forward: ClassVar[tuple[str, ...]] = (
        *GradientUnit.from_forward,
        "slopes",
        "weights",
        "bias",
        "include_bias",
        *_LAYOUT,
    )
    result_attrs = (*GradientUnit.result_attrs, "gradient_weights", "gradient_bias")
    identified_by = ("input", "weights")
    must_match: ClassVar[tuple[str, ...]] = _LAYOUT
    compiled_in = (*GradientUnit.compiled_in, *_ARRAYS, *_LAYOUT, *_SWITCHES, "include_bias")
    takes_ending = replayable = True
    weights: Array
    # Takes the place of `err_output`, which another unit has taken back through the activation.
    fused_error: Array | None = None

    def __init__(
        self,
        workflow: Workflow | None,
        forward: Layer | None = None,
        *,
        need_err_input: bool = True,
        err_input_alpha: float = 1.0,
        err_input_beta: float = 0.0,
        activation: str | None = None,
        include_bias: bool | None = None,
        weights_transposed: bool | None = None,
        need_gradient_weights: bool = True,
        apply_gradient: bool = True,
        learning_rate: float = 0.01,
        weights_decay: float = 0.0,
        l1_vs_l2: float = 0.0,
        gradient_moment: float = 0.0,
        learning_rate_bias: float | None = None,
        weights_decay_bias: float = 0.0,
        l1_vs_l2_bias: float | None = None,
        gradient_moment_bias: float | None = None,
        factor_ortho: float = 0.0,
        accumulate_gradient: bool = False,
        acc_alpha: float = 0.0,
        acc_beta: float = 0.0,
        gd_alpha: float = 0.0,
        gd_beta: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            workflow,
            forward,
            need_err_input=need_err_input,
            err_input_alpha=err_input_alpha,
            err_input_beta=err_input_beta,
            name=name,
        )
        self.take_given(checked_activation, activation=activation)
        self.take_given(
            validation.switch, include_bias=include_bias, weights_transposed=weights_transposed
        )
        self.need_gradient_weights = validation.switch(
            "need_gradient_weights", need_gradient_weights
        )
        self.apply_gradient = apply_gradient
        self.learning_rate, self.learning_rate_bias = learning_rate, learning_rate_bias
        self.weights_decay, self.weights_decay_bias = weights_decay, weights_decay_bias
        self.l1_vs_l2, self.l1_vs_l2_bias = l1_vs_l2, l1_vs_l2_bias
        self.gradient_moment, self.gradient_moment_bias = gradient_moment, gradient_moment_bias
        self.factor_ortho, self.accumulate_gradient = factor_ortho, accumulate_gradient
        self.acc_alpha, self.acc_beta = acc_alpha, acc_beta
        self.gd_alpha, self.gd_beta = gd_alpha, gd_beta
        self.rate_scale: Array | None = None
        self.gradient_weights, self.gradient_bias = Array(), Array()
        self.gradient_weights_with_moment, self.gradient_bias_with_moment = Array(), Array()
        self.accumulated_gradient_weights, self.accumulated_gradient_bias = Array(), Array()
        self.delta = Array()  # the error of the product's sums, if that is not `err_output`
        self._parts: list[str] = []  # the parameters whose gradients it makes
        self._updating, self._update = False, InPlaceUpdate(self)
        self._update.take_settings(())

    @classmethod
    def derive(cls, workflow: Workflow, forward: Layer, *, need_err_input: bool) -> GradientUnit:
        return cls(workflow, forward, need_err_input=need_err_input, apply_gradient=False)

    def declare(self) -> None:
        super().declare()
        self.demand("weights")
        self.bias, self.activation, self.weights_transposed = Array(), "linear", False
        self.slopes = Array()
        self.include_bias: bool | None = None  # None: if `bias` has values

    # What a subclass supplies

    def shapes(self) -> tuple[Shape, Shape]:
        """The shapes that `err_output` and `weights` must have."""
        raise NotImplementedError

    def bias_size(self) -> int:
        return self.err_output.shape[-1]

    def divisor(self) -> Divisor:
        return Divisor()

    def input_product(self, delta: Array, epilogue: Epilogue) -> Product:
        raise NotImplementedError

    def weights_product(self, delta: Array) -> Product:
        raise NotImplementedError

    # Life

    def empty_inputs(self) -> list[str]:
        awaited = ["bias"] * (self.include_bias is True and "bias" in self.data_links)
        return super().empty_inputs() + [
            name for name in awaited if not all(arrays_in(getattr(self, name)))
        ]

    def prepare(self) -> None:
        self._check_input()
        self.require_array("weights", like=self.input)
        validation.switch("need_gradient_weights", self.need_gradient_weights)
        self._update.take_settings(())
        forward = self.match_forward(*self.must_match)
        if forward is not None and forward.output:
            self.check_err_output(forward.output.shape)
        output_shape, weights_shape = self.shapes()
        self.check_err_output(output_shape)
        expected = {"weights": weights_shape}
        if self._has_bias(forward):
            expected["bias"] = (self.bias_size(),)
        learns = self.need_gradient_weights and not (forward is not None and forward.frozen)
        self._parts = parts = list(expected) if learns else []
        curve = ACTIVATIONS[checked_activation("activation", self.activation)]
        if self.activation != "linear":
            expected[curve.derived_from] = output_shape
        for name, shape in expected.items():
            shaped_array(self, name, shape, like=self.input)

        self.allocate_err_input()
        for part in parts:
            self._allocate_gradient(f"gradient_{part}", expected[part])
        delta = self._delta_step()
        self._steps: list[Delta | Product] = [delta]
        if self.need_err_input:
            epilogue = Epilogue(alpha=self.err_input_alpha, beta=self.err_input_beta)
            self._steps.append(self.ended(self.input_product(delta.values, epilogue)))
        if parts:
            self._steps.append(self.weights_product(delta.values))
        self._updating, self.replayable = False, type(self).replayable
        self._ready_update()

    def numpy_run(self) -> None:
        for step in self._steps:
            step.compute()

    def kernel_init(self) -> None:
        self.launches = [launch for step in self._steps for launch in step.plan(self.kernel_device)]

    def run(self) -> None:
        if self.device is not None and self._parts:
            with self.blamed():
                self._ready_update()
        super().run()
        if self._updating:
            self._update.run()

    def learned_parts(self) -> tuple[str, ...]:
        """Which of "weights" and "bias" get a gradient, once it is prepared."""
        return tuple(self._parts)

    def check_finite(self) -> None:
        """Raise DivergenceError if this unit's own update has met a non-finite gradient."""
        if self._updating:
            self._update.check_finite()

    def stop(self) -> None:
        self.check_finite()

    def state(self) -> State:
        return self._update.state() if self._updating else {}

    def restore(self, state: Mapping[str, Any]) -> None:
        if self._updating:
            self._update.restore(state)

    def _delta_step(self) -> Delta:
        error, activation = self.err_output, self.activation
        if self.fused_error is not None:
            error, activation = self.fused_error, "linear"
        kept = (
            None if activation == "linear" else getattr(self, ACTIVATIONS[activation].derived_from)
        )
        bias = self.gradient_bias if "bias" in self._parts else None
        return Delta(error, kept, activation, self.divisor(), bias, into=self.delta)

    def _has_bias(self, forward: Layer | None) -> bool:
        if self.include_bias is not None:
            return validation.switch("include_bias", self.include_bias)
        if self.bias is not None and array_in(self, "bias"):
            return True
        if forward is not None and "bias" in forward.parameter_names() and self._applies():
            raise GraphError(
                f"{forward.label}'s bias would never change: link it, or pass include_bias=False"
            )
        return False

    def _allocate_gradient(self, name: str, shape: Shape) -> None:
        gradient = array_in(self, name)
        for unit in wiring.neighbours(self, WeightedGradient):
            if unit.need_gradient_weights and wiring.overlap(gradient, getattr(unit, name)):
                raise GraphError(
                    f"it shares its {name} with {unit.label}, and one would overwrite the other: "
                    "give each its own, and sum them with an Add"
                )
        gradient.allocate(shape, self.input.dtype)

    def _applies(self) -> bool:
        return self.apply_gradient and self.need_gradient_weights

    def _ready_update(self) -> None:
        """Every run does this, since settings may change and rivals may join after `initialize`."""
        assert self.device is not None
        if self._applies():
            refuse_rivals(self, self._parts)
        if self._updating:
            self._update.take_settings(self._parts)
        elif self._parts and self._update.is_needed:
            self._update.start(self.device, self._parts)
            self._updating, self.replayable = True, False  # Each run reads its settings.
