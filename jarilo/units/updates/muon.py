"""Muon (Jordan and others, 2024): momentum whose singular values are all brought near 1."""

import math
from collections.abc import Mapping
from itertools import pairwise
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from jarilo import validation
from jarilo.devices import Array, Launch
from jarilo.devices.workspace import scratch
from jarilo.ops import Epilogue, Matmul
from jarilo.units.updates.adamw import MomentUpdate
from jarilo.units.updates.base import flush
from jarilo.units.updates.lengths import Values, norm
from jarilo.units.updates.settings import Columns, Setting, decay_factor, not_negative
from jarilo.units.updates.state import Slot

# Each Newton-Schulz iteration takes a singular value s to A s + B s^3 + C s^5.
_ITERATIONS, _A, _B, _C = 5, 3.4445, -4.7750, 2.0315
_NORM_EPSILON = 1e-7
# In a matrix of length 1 a smaller value is nothing, and its products would be slow subnormals.
_NEGLIGIBLE = 1e-12


class MuonUpdate(MomentUpdate):
    """For a tensor whose role is "matrix", with R outputs and C inputs:

        m = momentum * m + (1 - momentum) * gradient
        X = orthogonalized((1 - momentum) * gradient + momentum * m)
        W = (1 - learning_rate * weights_decay) * W - learning_rate * sqrt(max(1, R / C)) * X

    Outputs run along the first axis, or the last with `weights_transposed`. All other tensors
    follow AdamW, with `adamw_rate_share` of their learning rate.
    """

    kind = source = "muon"
    hyperparameters: ClassVar[Mapping[str, Setting]] = {
        **MomentUpdate.hyperparameters,
        "learning_rate": Setting(0.02, not_negative, per_tensor=True, keyword="lr"),
        "momentum": Setting(0.95, decay_factor, per_tensor=True),
        "adamw_rate_share": Setting(0.1, not_negative, per_tensor=True),
        "weights_transposed": Setting(False, validation.switch, per_tensor=True),
    }
    slots: ClassVar[Mapping[str, Slot]] = {
        "means": Slot(),
        "variances": Slot(lambda role: role != "matrix"),
        "directions": Slot(lambda role: role == "matrix", saved=False),
    }
    normalizes_steps = True
    compiled_in = (*MomentUpdate.compiled_in, "weights_transposed")

    weights_transposed: bool | list[bool]
    directions: list[Array]

    def _derive(self, values: Columns) -> Columns:
        """`stretch` is the factor on a matrix's step, and 0 for AdamW's tensors."""
        is_matrix = np.array([role == "matrix" for role in self._roles])
        shares = np.where(is_matrix, 1, values["adamw_rate_share"])
        return {
            **super()._derive(values),
            "learning_rate": shares * values["learning_rate"],
            "momentum_gain": 1 - np.array(values["momentum"]),
            "stretch": [self._stretch(x) if is_matrix[x] else 0 for x in range(len(is_matrix))],
        }

    def _is_transposed(self, tensor: int) -> bool:
        return bool(np.broadcast_to(self.weights_transposed, len(self.weights))[tensor])

    def _sides(self, tensor: int) -> tuple[int, int]:
        """The rows and columns of a tensor, as a matrix that lies in the same memory."""
        shape, cut = self.weights[tensor].shape, -1 if self._is_transposed(tensor) else 1
        return math.prod(shape[:cut]), math.prod(shape[cut:])

    def _stretch(self, tensor: int) -> float:
        outputs, inputs = self._sides(tensor)[:: -1 if self._is_transposed(tensor) else 1]
        return math.sqrt(max(1, outputs / max(inputs, 1)))

    def numpy_update(self, tensor: int, own: SimpleNamespace, w: Values, g: Values) -> None:
        if not own.stretch:
            self._adamw_step(own, w, g)
            return
        share = own.momentum_gain * g
        own.means *= own.momentum
        own.means += share
        flush(own.means)
        direction = share + own.momentum * own.means
        direction *= 1 / (norm(direction) + _NORM_EPSILON)
        flush(direction, _NEGLIGIBLE)
        step = _orthogonalized(direction.reshape(self._sides(tensor))).reshape(w.shape)
        w *= 1 - own.learning_rate * own.weights_decay
        w -= own.learning_rate * own.stretch * step

    def kernel_init(self) -> None:
        super().kernel_init()
        measures = self._scratch(1), self._scratch(1)
        self.launches += self._over_chunks("muon_momentum", *measures)
        self.launches += self._over_chunks("muon_normalize", self._chunks.first_chunks, *measures)
        # The largest comes first, so that the others fit into its scratch memory.
        for tensor, direction in sorted(enumerate(self.directions), key=lambda x: -x[1].size):
            if direction.size:
                self.launches += self._plan_iterations(direction.view(0, self._sides(tensor)))
        self.launches += self._over_chunks("muon_apply", self._rate_scale)

    def _plan_iterations(self, matrix: Array) -> list[Launch]:
        """`_orthogonalized`, in place. A tall matrix is multiplied from the other side."""
        device, side = self.kernel_device, min(matrix.shape)
        is_tall = matrix.shape[0] > side
        gram, factor = (scratch(device, x, (side, side), self._dtype) for x in ("gram", "factor"))
        spares = [scratch(device, x, matrix.shape, self._dtype) for x in ("even", "odd")]
        path = [matrix, *(spares[index % 2] for index in range(_ITERATIONS - 1)), matrix]
        products = []
        for x, following in pairwise(path):
            operands = (x, factor) if is_tall else (factor, x)
            products += [
                Matmul(x, x, gram, Epilogue(), transpose_a=is_tall, transpose_b=not is_tall),
                Matmul(gram, gram, factor, Epilogue(alpha=_C, beta=_B, addend=gram)),
                Matmul(*operands, following, Epilogue(beta=_A, addend=x)),
            ]
        return [launch for product in products for launch in product.plan(device)]


def _orthogonalized(x: Values) -> Values:
    """With the singular vectors of `x`, whose length is at most 1, and singular values near 1."""
    if x.shape[0] > x.shape[1]:
        return _orthogonalized(x.T).T
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = _A * x + (_B * gram + _C * (gram @ gram)) @ x
    return x
