"""Stochastic gradient descent, by the whole rule of Veles' gradient units."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from jarilo import validation
from jarilo.devices import Array, Launch
from jarilo.graph import Workflow
from jarilo.units.updates.base import Update, flush
from jarilo.units.updates.lengths import Values
from jarilo.units.updates.settings import Numbers, Setting, Switches, number

_SHARE = Setting(number(least=0, most=1), per_tensor=True)
_FACTOR = Setting(number(), per_tensor=True)
_SWITCH = Setting(validation.switch, per_tensor=True)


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

    _rule = _source = "sgd"
    _slots = ("velocities", "accumulated")
    _settings: ClassVar[Mapping[str, Setting]] = {
        **Update._settings,
        **dict.fromkeys(("l1_vs_l2", "gradient_moment"), _SHARE),
        **dict.fromkeys(("factor_ortho", "acc_alpha", "acc_beta", "gd_alpha", "gd_beta"), _FACTOR),
        **dict.fromkeys(("weights_transposed", "accumulate_gradient", "apply_gradient"), _SWITCH),
    }

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        learning_rate: Numbers = 0.01,
        weights_decay: Numbers = 0.0,
        l1_vs_l2: Numbers = 0.0,
        gradient_moment: Numbers = 0.0,
        factor_ortho: Numbers = 0.0,
        weights_transposed: Switches = False,
        accumulate_gradient: Switches = False,
        acc_alpha: Numbers = 0.0,
        acc_beta: Numbers = 0.0,
        gd_alpha: Numbers = 0.0,
        gd_beta: Numbers = 1.0,
        apply_gradient: Switches = True,
        name: str | None = None,
    ) -> None:
        super().__init__(
            workflow, learning_rate=learning_rate, weights_decay=weights_decay, name=name
        )
        self.l1_vs_l2, self.gradient_moment = l1_vs_l2, gradient_moment
        self.factor_ortho, self.weights_transposed = factor_ortho, weights_transposed
        self.accumulate_gradient, self.apply_gradient = accumulate_gradient, apply_gradient
        self.acc_alpha, self.acc_beta = acc_alpha, acc_beta
        self.gd_alpha, self.gd_beta = gd_alpha, gd_beta
        self.velocities: list[Array] = []
        self.accumulated: list[Array] = []
        self._read_settings()

    def _numpy_update(self, tensor: int, own: SimpleNamespace, w: Values, g: Values) -> None:
        slope = g + own.weights_decay * (1 - own.l1_vs_l2) * w
        if own.l1_vs_l2:
            slope += own.weights_decay * own.l1_vs_l2 / 2 * np.sign(w)
        if own.factor_ortho and w.ndim >= 2 and w.size:
            axis = -1 if own.weights_transposed else 0
            slope += own.factor_ortho / w.shape[axis] * (w.sum(axis, keepdims=True) - w)
        step = -own.learning_rate * slope
        if own.accumulate_gradient:
            accumulated = self.accumulated[tensor].mem
            total = own.acc_alpha * step
            if own.acc_beta:
                total += own.acc_beta * accumulated
            accumulated[...] = total
            flush(accumulated)
            step = own.gd_alpha * total + own.gd_beta * step
        if own.gradient_moment:
            velocity = self.velocities[tensor].mem
            step += own.gradient_moment * velocity
            velocity[...] = step
            flush(velocity)
        if own.apply_gradient:
            w += step

    def _plan(self) -> list[Launch]:
        rows, start = [], 0
        for weight in self.weights:
            ends = (weight.shape[0], weight.shape[-1]) if len(weight.shape) >= 2 else (1, 1)
            rows.append([*ends, weight.size, start])
            if len(weight.shape) >= 2 and weight.size:
                start += weight.size // min(ends)  # room for the columns, transposed or not
        matrices, sums = Array(np.array(rows, np.int32)), Array.zeros(start, self._dtype)
        tables = (self._table, self._chunks.first_chunks, matrices)
        summing = [
            program.plan(
                "sgd_column_sums",
                batch.chunks,
                *tables,
                *batch.buffers[:2],
                sums,
                groups=batch.groups,
            )
            for program, batch in self._batches()
        ]
        return [*summing, *self._over_chunks("sgd_apply", self._rate_scale, matrices, sums)]
