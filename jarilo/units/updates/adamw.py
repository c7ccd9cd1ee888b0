"""AdamW (Loshchilov and Hutter, arXiv 1711.05101), in the form that PyTorch gives it."""

from types import SimpleNamespace

from jarilo.devices import Launch
from jarilo.graph import Workflow
from jarilo.units.updates.lengths import Values
from jarilo.units.updates.moments import MomentUpdate
from jarilo.units.updates.settings import Numbers


class AdamWUpdate(MomentUpdate):
    """Adam, with weights that shrink by `learning_rate * weights_decay` in each step.

    `epsilon` is added outside the root. A gradient too large to square counts as not finite.
    """

    _rule = _source = "adamw"

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        learning_rate: Numbers = 0.001,
        weights_decay: Numbers = 0.0,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        name: str | None = None,
    ) -> None:
        super().__init__(
            workflow,
            learning_rate=learning_rate,
            weights_decay=weights_decay,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            name=name,
        )
        self._read_settings()

    def _gradient_limit(self) -> float:
        return self._largest_to_square()

    def _numpy_update(self, tensor: int, own: SimpleNamespace, w: Values, g: Values) -> None:
        mean, denominator = self._advance_moments(tensor, own, g)
        w *= 1 - own.learning_rate * own.weights_decay
        w -= own.learning_rate * (mean / denominator)

    def _plan(self) -> list[Launch]:
        return self._over_chunks("adamw_apply", self._rate_scale)
