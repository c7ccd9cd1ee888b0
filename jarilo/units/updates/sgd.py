"""Stochastic gradient descent, by the whole rule of Veles' gradient units."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from jarilo import validation
from jarilo.devices import Array
from jarilo.units.updates.base import Update, flush
from jarilo.units.updates.lengths import Values
from jarilo.units.updates.settings import Setting
from jarilo.units.updates.state import Slot

_SHARE = Setting(0.0, partial(validation.number, least=0, most=1), per_tensor=True)
_FACTOR = Setting(0.0, per_tensor=True)
_SWITCH = Setting(False, validation.switch, per_tensor=True)


class SGDUpdate(Update):
    """With W the weights, V its `velocities` and A its `accumulated` steps:

        decay = weights_decay * ((1 - l1_vs_l2) * W + l1_vs_l2 * sign(W) / 2)
        ortho = factor_ortho / rows * (the sum of W's other rows)
        step  = -learning_rate * (gradient + decay + ortho)
        if accumulate_gradient:  A = acc_alpha * step + acc_beta * A
                                 step = gd_alpha * A + gd_beta * step
        if gradient_moment:      V = step = step + gradient_moment * V
        if apply_gradient:       W += step

    Every setting is one value, or one for each tensor. Rows run along the first axis, or the last
    with `weights_transposed`; a tensor of one dimension has no `ortho`.
    """

    kind = source = "sgd"
    hyperparameters: ClassVar[Mapping[str, Setting]] = {
        **Update.hyperparameters,
        "learning_rate": replace(Update.hyperparameters["learning_rate"], default=0.01),
        "l1_vs_l2": _SHARE,
        "gradient_moment": replace(_SHARE, keyword="momentum"),
        **dict.fromkeys(("factor_ortho", "acc_alpha", "acc_beta", "gd_alpha"), _FACTOR),
        "gd_beta": replace(_FACTOR, default=1.0),
        **dict.fromkeys(("weights_transposed", "accumulate_gradient"), _SWITCH),
        "apply_gradient": replace(_SWITCH, default=True),
    }
    slots: ClassVar[Mapping[str, Slot]] = {"velocities": Slot(), "accumulated": Slot()}
    workflow_defaults: ClassVar[Mapping[str, Any]] = {"gradient_moment": 0.9}

    velocities: list[Array]
    accumulated: list[Array]

    def numpy_update(self, tensor: int, own: SimpleNamespace, w: Values, g: Values) -> None:
        slope = g + own.weights_decay * (1 - own.l1_vs_l2) * w
        if own.l1_vs_l2:
            slope += own.weights_decay * own.l1_vs_l2 / 2 * np.sign(w)
        if own.factor_ortho and w.ndim >= 2 and w.size:
            axis = -1 if own.weights_transposed else 0
            slope += own.factor_ortho / w.shape[axis] * (w.sum(axis, keepdims=True) - w)
        step = -own.learning_rate * slope
        if own.accumulate_gradient:
            total = own.acc_alpha * step
            if own.acc_beta:
                total += own.acc_beta * own.accumulated
            own.accumulated[...] = total
            flush(own.accumulated)
            step = own.gd_alpha * total + own.gd_beta * step
        if own.gradient_moment:
            step += own.gradient_moment * own.velocities
            own.velocities[...] = step
            flush(own.velocities)
        if own.apply_gradient:
            w += step

    def kernel_init(self) -> None:
        super().kernel_init()
        rows, start = [], 0
        for weight in self.weights:
            ends = (weight.shape[0], weight.shape[-1]) if len(weight.shape) >= 2 else (1, 1)
            rows.append([*ends, weight.size, start])
            if len(weight.shape) >= 2 and weight.size:
                start += weight.size // min(ends)  # room for the columns, transposed or not
        matrices, sums = Array(np.array(rows, np.int32)), Array.zeros(start, self._dtype)
        self.launches += [
            *self._over_chunks(
                "sgd_column_sums", self._chunks.first_chunks, matrices, sums, slots=False
            ),
            *self._over_chunks("sgd_apply", self._rate_scale, matrices, sums),
        ]
