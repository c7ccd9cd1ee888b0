"""LAMB and LANS: optimizers whose step is a share of the length of each tensor's weights."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from jarilo import validation
from jarilo.devices import Array, Launch
from jarilo.devices.source import Defines
from jarilo.errors import JariloValueError
from jarilo.units.updates import bounds
from jarilo.units.updates.adamw import MomentUpdate
from jarilo.units.updates.lengths import Values, log_norm, norm, scaled_to
from jarilo.units.updates.settings import Columns, Setting, positive
from jarilo.units.updates.state import Kept

_LOG_OF_ZERO = -1000.0  # below that of any length, as in trust.cl


class TrustUpdate(MomentUpdate):
    """`lower_bound` and `upper_bound` limit the length that the weights are taken to have.

    "auto" takes a bound from each tensor's shape and role.
    """

    source = "trust"
    hyperparameters: ClassVar[Mapping[str, Setting]] = {
        **MomentUpdate.hyperparameters,
        "epsilon": replace(MomentUpdate.hyperparameters["epsilon"], default=1e-6),
        "rescale_grad": Setting(1.0),
        "clip_gradient": Setting(None, positive, saved=True),
        "lower_bound": Setting(None, bounds.checked, saved=True),
        "upper_bound": Setting(None, bounds.checked, saved=True),
    }
    workflow_defaults: ClassVar[Mapping[str, Any]] = {"lower_bound": "auto", "upper_bound": "auto"}
    normalizes_steps = True
    kernel_helpers = ("_nesterov",)
    _nesterov: ClassVar[bool]

    lower_bound: bounds.Bound
    upper_bound: bounds.Bound

    def _read_settings(self, tensor_count: int | None = None) -> Columns:
        values = super()._read_settings(tensor_count)
        if values["rescale_grad"] == 0:
            raise JariloValueError("rescale_grad must not be 0, which would erase the gradient")
        lower, upper = values["lower_bound"], values["upper_bound"]
        if isinstance(lower, float) and isinstance(upper, float) and lower > upper:
            raise JariloValueError(f"lower_bound {lower} is above upper_bound {upper}")
        return values

    def _derive(self, values: Columns) -> Columns:
        largest = float(np.finfo(self._dtype).max)
        given = values["lower_bound"], values["upper_bound"]
        tensors = zip(self.weights, self._roles, strict=True)
        ranges = [bounds.for_tensor(weights.shape, role, *given) for weights, role in tensors]
        derived = {
            **values,
            # The check of the gradients comes before `rescale_grad`, which may enlarge them.
            "clip_gradient": min(values["clip_gradient"] or largest, self._limit),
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

    def kernel_init(self) -> None:
        super().kernel_init()
        normalizers, strides = (Array.zeros(n * len(self.weights), self._dtype) for n in (2, 4))
        measures = [self._scratch(2 + self._nesterov) for _ in range(2)]
        self.launches += [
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

    kind, _nesterov = "lamb", False

    def numpy_update(self, tensor: int, own: SimpleNamespace, w: Values, g: Values) -> None:
        g = np.clip(own.rescale_grad * g, -own.clip_gradient, own.clip_gradient)
        mean, denominator = self._advance_moments(own, g)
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

    kind, _nesterov = "lans", True
    hyperparameters: ClassVar[Mapping[str, Setting]] = {
        **TrustUpdate.hyperparameters,
        "norm_decay": Setting(None, partial(validation.number, above=0, below=1), saved=True),
    }
    workflow_defaults: ClassVar[Mapping[str, Any]] = {
        **TrustUpdate.workflow_defaults,
        "norm_decay": 0.99,
    }
    squares_gradients = False  # It normalizes them first.

    norm_decay: float | None
    _log_norms = Array()  # for each tensor: of the gradient that has length 1

    def prepare(self) -> None:
        is_new = [weights.shape for weights in self.weights] != self._shapes
        super().prepare()
        logs = np.full(len(self.weights), _LOG_OF_ZERO) if is_new else self._log_norms.numpy()
        if is_new or logs.dtype != self._dtype:
            self._log_norms = Array(logs.astype(self._dtype))

    def _kept(self) -> Kept:
        own = {"log_norms": ("the gradients' lengths", self._log_norms)} if self.norm_decay else {}
        return {**super()._kept(), **own}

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

    def numpy_update(self, tensor: int, own: SimpleNamespace, w: Values, g: Values) -> None:
        length = 1.0
        if own.norm_decay:
            logs, own_log = self._log_norms.mem, max(log_norm(g), _LOG_OF_ZERO)
            longest = max(own_log, float(logs[tensor]) + math.log(own.norm_decay))
            logs[tensor], length = longest, math.exp(own_log - longest)
        g = scaled_to(np.array(g), own.gradient_sign * length)
        if own.clip_gradient < 1:
            g.clip(-own.clip_gradient, own.clip_gradient, out=g)
        mean, denominator = self._advance_moments(own, g, self._least_mean())
        decay, length = own.weights_decay * w, self._length(tensor, own)
        for direction, share in ((mean, own.beta1), (g, own.gain1)):
            direction /= denominator
            direction += decay
            w -= _step(direction, length, own.learning_rate * share)


def _step(direction: Values, length: float, rate: float) -> Values:
    """`rate` times the `length` of the weights, unless that is 0. It overwrites `direction`."""
    return scaled_to(direction, float(rate) * length) if length else float(rate) * direction
