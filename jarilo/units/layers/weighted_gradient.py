"""WeightedGradient: the backward pass of a layer with weights."""

from collections.abc import Mapping
from typing import Any

from jarilo import validation
from jarilo.devices import Array
from jarilo.errors import GraphError
from jarilo.graph import Workflow
from jarilo.graph.unit import arrays_in
from jarilo.ops import Epilogue, Product
from jarilo.storage import State
from jarilo.units.layers.declarations import Parameter, setting
from jarilo.units.layers.delta import Delta
from jarilo.units.layers.fusing import InPlace
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.in_place import InPlaceUpdate, UpdateRule, check_sole_writer
from jarilo.units.layers.layer import Layer
from jarilo.units.layers.net_unit import array_in
from jarilo.units.layers.weighted import Weighted


class WeightedGradient(Weighted, UpdateRule, GradientUnit):
    """Makes `err_input`, `gradient_weights` and `gradient_bias`.

    With `apply_gradient` it then changes the weights by the rule of SGDUpdate, whose settings it
    has as attributes that may change between runs. The bias takes the weights' settings unless it
    has its own, except that it has no decay by default. `include_bias=False` leaves it alone.
    """

    identified_by = ("input", "weights")
    compiled_in = (*GradientUnit.compiled_in, "output", "rate_scale")
    transient_attrs = (*GradientUnit.transient_attrs, "delta")
    replayable = True
    # None: if `bias` has values.
    include_bias: bool | None = setting(validation.switch, None)
    gradient_weights: Array
    gradient_bias: Array
    # Takes the place of `err_output`, which another unit has taken back through the activation.
    fused_error: Array | None = None

    def declare(self) -> None:
        super().declare()
        self.rate_scale: Array | None = None
        self.gradient_weights_with_moment, self.gradient_bias_with_moment = Array(), Array()
        self.accumulated_gradient_weights, self.accumulated_gradient_bias = Array(), Array()
        self.delta = Array()  # the error of the product's sums, if that is not `err_output`
        self._updating, self._update = False, InPlaceUpdate(self)

    @classmethod
    def derive(cls, workflow: Workflow, forward: Layer, *, need_err_input: bool) -> GradientUnit:
        return cls(workflow, forward, need_err_input=need_err_input, apply_gradient=False)

    def input_product(self, delta: Array, epilogue: Epilogue) -> Product:
        raise NotImplementedError

    def weights_product(self, delta: Array) -> Product:
        raise NotImplementedError

    def empty_inputs(self) -> list[str]:
        awaits_bias = self.include_bias is True and "bias" in self.data_links
        return super().empty_inputs() + ["bias"] * (awaits_bias and not all(arrays_in(self.bias)))

    def trained_names(self, forward: Layer | None) -> list[str]:
        names = ["weights", "bias"] if self._has_bias(forward) else ["weights"]
        for name in names:
            self.require_shape(name, self.declared(Parameter)[name].shape(self), self.input.dtype)
        return names if self.need_gradient_weights and not (forward and forward.frozen) else []

    def prepare(self) -> None:
        super().prepare()
        error, activation = self.err_output, self.activation
        if self.fused_error is not None:
            error, activation = self.fused_error, "linear"
        kept = None if activation == "linear" else self.kept()
        bias = self.gradient_bias if "bias" in self.trained else None
        delta = Delta(
            error, kept, activation, self.divisor(), bias, into=self.delta, used=self.used_rows
        )
        self._steps: list[Delta | Product] = [delta]
        if self.need_err_input:
            epilogue = Epilogue(alpha=self.err_input_alpha, beta=self.err_input_beta)
            self._steps.append(self.with_post_ops(self.input_product(delta.values, epilogue)))
        if self.trained:
            self._steps.append(self.weights_product(delta.values))
        self._updating, self.replayable = False, type(self).replayable
        self._ready_update()

    def overwrites(self) -> list[InPlace]:
        error = self.err_output if self.fused_error is None else self.fused_error
        if (post_ops := self.post_ops) is None:
            return [InPlace(self.delta, error)]
        return [
            InPlace(self.delta, error, besides=[post_ops.addend]),
            InPlace(post_ops.out, post_ops.addend, besides=[error]),
        ]

    def numpy_run(self) -> None:
        for step in self._steps:
            step.compute()

    def kernel_init(self) -> None:
        self.launches = [launch for step in self._steps for launch in step.plan(self.kernel_device)]

    def run(self) -> None:
        if self.device is not None and self.trained:
            with self.blamed():
                self._ready_update()
        super().run()
        if self._updating:
            self._update.run()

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

    def _has_bias(self, forward: Layer | None) -> bool:
        if self.include_bias is not None:
            return self.include_bias
        if self.bias is not None and array_in(self, "bias"):
            return True
        applies = self.apply_gradient and self.need_gradient_weights
        if forward is not None and "bias" in forward.parameter_names() and applies:
            raise GraphError(
                f"{forward.label}'s bias would never change: link it, or pass include_bias=False"
            )
        return False

    def _ready_update(self) -> None:
        """Every run does this, since settings may change and units may join after `initialize`."""
        assert self.device is not None
        if self.apply_gradient and self.need_gradient_weights:
            check_sole_writer(self)
        if self._updating:
            self._update.take_settings(self.trained)
        elif self.trained and self._update.is_needed:
            self._update.start(self.device, self.trained)
            self._updating, self.replayable = True, False  # Each run reads its settings.
