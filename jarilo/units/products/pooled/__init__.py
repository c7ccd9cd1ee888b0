"""The products of a convolution that is fused with the max pooling after it."""

from jarilo.units.products.pooled.base import PooledProduct
from jarilo.units.products.pooled.forward import PooledForward
from jarilo.units.products.pooled.input_gradient import PooledInputGradient
from jarilo.units.products.pooled.thin_gradient import ThinGradient
from jarilo.units.products.pooled.weight_gradient import PooledWeightGradient

__all__ = [
    "PooledForward",
    "PooledInputGradient",
    "PooledProduct",
    "PooledWeightGradient",
    "ThinGradient",
]
