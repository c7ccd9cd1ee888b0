"""LAMB and LANS: optimizers whose step is a share of the length of each tensor's weights."""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from jarilo.devices import Array, Launch
from jarilo.devices.source import Defines
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.units.updates import bounds
from jarilo.units.updates.bounds import Bound
from jarilo.units.updates.lengths import Values, log_norm, norm, scaled_to
from jarilo.units.updates.moments import MomentUpdate
from jarilo.units.updates.saved import Kept
from jarilo.units.updates.settings import Columns, Numbers, Setting, limit, number, optional

_LOG_OF_ZERO = -1000.0  # below that of any length, as in trust.cl


class TrustUpdate(MomentUpdate):
    """`lower_bound` and `upper_bound` limit the length that the weights are taken to have.

    "auto" takes a bound from each tensor's shape. `epsilon` is added outside the root.
    """

    _source = "trust"
    _nesterov: ClassVar[bool]
    _settings: ClassVar[Mapping[str, Setting]] = {
        **MomentUpdate._settings,
        "rescale_grad": Setting(number()),
        "clip_gradient": Setting(limit, saved=True),
        "lower_bound": Setting(bounds.checked, saved=True),
        "upper_bound": Setting(bounds.checked, saved=True),
    }

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        learning_rate: Numbers = 0.001,
        weights_decay: Numbers = 0.0,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        rescale_grad: float = 1.0,
        clip_gradient: float | None = None,
        lower_bound: Bound = None,
        upper_bound: Bound = None,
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
        self.rescale_grad, self.clip_gradient = rescale_grad, clip_gradient
        self.lower_bound, self.upper_bound = lower_bound, upper_bound
        self._read_settings()

    def _read_settings(self, tensor_count: int | None = None) -> Columns:
        values = super()._read_settings(tensor_count)
        if values["rescale_grad"] == 0:
            raise JariloValueError("rescale_grad must not be 0, which would erase the gradient")
        bounds.check_order(values["lower_bound"], values["upper_bound"])
        return values

    def _derive(self, values: Columns) -> Columns:
        largest = float(np.finfo(self._dtype).max)
        given = values["lower_bound"], values["upper_bound"]
        ranges = [bounds.for_shape(weights.shape, *given) for weights in self.weights]
        derived = {
            **values,
            "clip_gradient": values["clip_gradient"] or largest,
            "lower_bound": [lower for lower, _ in ranges],
            "upper_bound": [largest if math.isinf(upper) else upper for _, upper in ranges],
        }
        for name in ("beta1", "beta2"):
            # MXNet rounds a beta before it takes it from 1, which shows in the fifth digit.
            derived[name] = float(self._dtype.type(values[name]))
            if derived[name] == 1:
                raise JariloValueError(f"{name} must be below 1, but rounds to 1 in {self._dtype}")
        return super()._derive(derived)

    def _least_mean(self) -> float:
        return float(np.finfo(self._dtype).smallest_normal)

    def _length(self, tensor: int, own: SimpleNamespace) -> float:
        """As in MXNet, it is that of the float16 weights, not of their master."""
        lower, upper = float(own.lower_bound), float(own.upper_bound)
        return min(max(norm(self.weights[tensor].mem), lower), upper)

    def _defines(self) -> Defines:
        least = f"{self._least_mean()}{'f' if self._dtype == np.float32 else ''}"
        return {**super()._defines(), "NESTEROV": self._nesterov, "LEAST_MEAN": least}

    def _plan(self) -> list[Launch]:
        normalizers, strides = (Array.zeros(n * len(self.weights), self._dtype) for n in (2, 4))
        measures = [self._scratch(2 + self._nesterov) for _ in range(2)]
        return [
            *self._plan_normalizers(normalizers),
            *self._over_chunks("trust_moments", normalizers, self._peaks, *measures),
            self._over_tensors("trust_ratios", self._rate_scale, *measures, strides),
            *self._over_chunks("trust_apply", normalizers, strides),
        ]

    def _plan_normalizers(self, normalizers: Array) -> list[Launch]:
        return []


class LAMBUpdate(TrustUpdate):
    """LAMB (You and others, arXiv 1904.00962): Adam's direction, with the decay in it, scaled to
    the length of the weights.

    The gradient is multiplied by `rescale_grad`, and then `clip_gradient` limits its values. One
    that is too large to square counts as not finite.
    """

    _rule, _nesterov = "lamb", False

    def _gradient_limit(self) -> float:
        return self._largest_to_square()

    def _derive(self, values: Columns) -> Columns:
        derived = super()._derive(values)
        # The check of the gradients comes before `rescale_grad`, which may enlarge them.
        return {**derived, "clip_gradient": min(derived["clip_gradient"], self._gradient_limit())}

    def _numpy_update(self, tensor: int, own: SimpleNamespace, w: Values, g: Values) -> None:
        g = np.clip(own.rescale_grad * g, -own.clip_gradient, own.clip_gradient)
        mean, denominator = self._advance_moments(tensor, own, g)
        direction = mean / denominator + own.weights_decay * w
        w -= _step(direction, self._length(tensor, own), own.learning_rate)


class LANSUpdate(TrustUpdate):
    """LANS (Zheng, Lin, Zha and Li, arXiv 2006.13484), as MXNet's fused operator computes it.

    It scales each tensor's gradient to length 1, and blends LAMB's step with one that has no
    momentum. `clip_gradient` limits the values of the normalized gradient. Normalizing cancels
    `rescale_grad`, all but its sign.

    That gives a minibatch with nothing to teach as much say as one that has a rare class in it.
    With a `norm_decay`, it is the longest of the recent gradients that gets length 1, where each
    step multiplies the earlier ones by that factor.
    """

    _rule, _nesterov = "lans", True
    _settings: ClassVar[Mapping[str, Setting]] = {
        **TrustUpdate._settings,
        "norm_decay": Setting(optional(number(above=0, below=1)), saved=True),
    }
    norm_decay: float | None = None
    _log_norms = Array()  # for each tensor: of the gradient that has length 1

    def prepare(self) -> None:
        is_new = [weights.shape for weights in self.weights] != self._shapes
        super().prepare()
        logs = np.full(len(self.weights), _LOG_OF_ZERO) if is_new else self._log_norms.numpy()
        if is_new or logs.dtype != self._dtype:
            self._log_norms = Array(logs.astype(self._dtype))

    def _tensor_state(self) -> Kept:
        own = {"log_norms": ("the gradients' lengths", self._log_norms)} if self.norm_decay else {}
        return {**super()._tensor_state(), **own}

    def _plan_normalizers(self, normalizers: Array) -> list[Launch]:
        arguments = self._status, self._peaks, self._squares, self._log_norms, normalizers
        return [self._over_tensors("lans_normalizers", *arguments)]

    def _derive(self, values: Columns) -> Columns:
        derived = super()._derive(values)
        derived["gradient_sign"] = math.copysign(1, derived.pop("rescale_grad"))
        return {**derived, "norm_decay": derived["norm_decay"] or 0}

    def _least_mean(self) -> float:
        """Beside a gradient of length 1, a smaller mean is nothing, and its square subnormal."""
        return 2.0**-60 if self._dtype == np.float32 else 2.0**-500

    def _numpy_update(self, tensor: int, own: SimpleNamespace, w: Values, g: Values) -> None:
        length = 1.0
        if own.norm_decay:
            logs, own_log = self._log_norms.mem, max(log_norm(g), _LOG_OF_ZERO)
            longest = max(own_log, float(logs[tensor]) + math.log(own.norm_decay))
            logs[tensor], length = longest, math.exp(own_log - longest)
        g = scaled_to(np.array(g), own.gradient_sign * length)
        if own.clip_gradient < 1:
            g.clip(-own.clip_gradient, own.clip_gradient, out=g)
        mean, denominator = self._advance_moments(tensor, own, g, self._least_mean())
        decay, length = own.weights_decay * w, self._length(tensor, own)
        for direction, share in ((mean, own.beta1), (g, own.gain1)):
            direction /= denominator
            direction += decay
            w -= _step(direction, length, own.learning_rate * share)


def _step(direction: Values, length: float, rate: float) -> Values:
    """`rate` times the `length` of the weights, unless that is 0. It overwrites `direction`."""
    return scaled_to(direction, float(rate) * length) if length else float(rate) * direction
