"""ActivatedLayer: a layer that ends in one of the activations."""

from typing import Any, ClassVar

from jarilo import validation
from jarilo.devices import Array, Launch
from jarilo.graph import Workflow
from jarilo.ops.activations import ACTIVATIONS, Activate
from jarilo.units.layers.layer import Layer, array_in


class ActivatedLayer(Layer):
    """Its own code applies the `activation`, unless that is late: then a step follows each run."""

    compiled_in: ClassVar[tuple[str, ...]] = (*Layer.compiled_in, "activation")
    replayable = True

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        activation: str | None = "linear",
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, name=name)
        self.activation = activation_name(activation)
        self.slopes = Array()  # the activation's, if its output does not tell them
        self._late_steps: list[Launch] = []

    def late_steps(self) -> list[Launch]:
        """What finishes an activation whose derivative needs its input."""
        if not ACTIVATIONS[self.activation].is_late:
            return []
        step = Activate(self.activation, self.output, self.output, self.slopes)
        return step.launches(None if self.force_numpy else self.device)

    def run(self) -> None:
        super().run()
        if self._late_steps and self._does_own_work(self._is_training()):
            for step in self._late_steps:
                step()

    def _allocate_output(self) -> None:
        curve = ACTIVATIONS[checked_activation("activation", self.activation)]
        super()._allocate_output()
        if curve.is_late:
            array_in(self, "slopes").allocate(self.output.shape, self.output.dtype)

    def _bind_backend(self) -> None:
        super()._bind_backend()
        works = self._does_own_work(True) or self._does_own_work(False)
        self._late_steps = self.late_steps() if works else []


def checked_activation(name: str, value: Any) -> str:
    return str(validation.choice(name, value, ACTIVATIONS))


def activation_name(given: str | None) -> str:
    return "linear" if given is None else checked_activation("activation", given)
