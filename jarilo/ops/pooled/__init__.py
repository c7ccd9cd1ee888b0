"""The products of a convolution that is fused with the max pooling after it."""

from jarilo.ops.pooled.base import PooledProduct
from jarilo.ops.pooled.forward import PooledForward
from jarilo.ops.pooled.input_gradient import PooledInputGradient
from jarilo.ops.pooled.thin_gradient import ThinGradient
from jarilo.ops.pooled.weight_gradient import PooledWeightGradient

__all__ = [
    "PooledForward",
    "PooledInputGradient",
    "PooledProduct",
    "PooledWeightGradient",
    "ThinGradient",
]
