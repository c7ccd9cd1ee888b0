"""How a layer or a gradient unit takes on its neighbours' work, or gives up its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from jarilo.devices import Array, KernelDevice, Launch
from jarilo.graph import AcceleratedUnit, Workflow
from jarilo.ops import Epilogue, Product

Plan = Callable[[KernelDevice], list[Launch]]
AnyProduct = TypeVar("AnyProduct", bound=Product)


@dataclass(frozen=True)
class Ending:
    """What later units would do to a result: out = activation(result + addend).

    With a `gate`, the sum goes backward through the activation instead, as in an Epilogue.
    """

    out: Array
    addend: Array | None = None
    activation: str = "linear"
    gate: Array | None = None

    def after(self, epilogue: Epilogue) -> Epilogue:
        """`epilogue`, which has no activation and no addend yet, with this ending's."""
        beta = 0.0 if self.addend is None else 1.0
        return replace(
            epilogue, activation=self.activation, beta=beta, addend=self.addend, gate=self.gate
        )

    def applied_to(self, product: AnyProduct) -> AnyProduct:
        return replace(product, out=self.out, epilogue=self.after(product.epilogue))


class Fusable(AcceleratedUnit):
    """Only the rules in model/fusion set the `fused_` attributes, and only on our own units."""

    # Whether its kernels heed `fused_ending`, and then leave `output` or `err_input` unwritten.
    takes_ending: ClassVar[bool] = False
    fused_ending: Ending | None = None
    # What it launches in place of its own kernels: under True in training, under False otherwise.
    fused_plans: Mapping[bool, Plan] | None = None

    def __init__(self, workflow: Workflow | None, *, name: str | None = None) -> None:
        super().__init__(workflow, name=name)
        self.usual_gate = self.gate_skip  # One that a user has given another gate is left alone.

    def ended(self, product: AnyProduct) -> AnyProduct:
        return product if self.fused_ending is None else self.fused_ending.applied_to(product)

    def drop_kernels(self) -> None:
        """Let go of the memory that they point into. The unit must be initialized again."""
        self.device, self.launches, self._run = None, [], self.kernel_run

    def _is_training(self) -> bool:
        return True

    def _does_own_work(self, training: bool) -> bool:
        return self.fused_plans is None or training not in self.fused_plans

    def _backend_methods(self) -> tuple[Launch | None, Launch]:
        own_init, own_run = super()._backend_methods()
        if (plans := self.fused_plans) is None:
            return own_init, own_run
        planned: dict[Plan, list[Launch]] = {}

        def init() -> None:
            planned.update(
                {plan: plan(self.kernel_device) for plan in dict.fromkeys(plans.values())}
            )
            if len(plans) == 2:
                self.launches = planned[plans[True]]
            elif own_init is not None:
                own_init()

        def run() -> None:
            if (plan := plans.get(self._is_training())) is None:
                own_run()
            else:
                for launch in planned[plan]:
                    launch()

        return init, run
