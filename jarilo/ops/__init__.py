"""The matrix products behind dense layers and convolutions."""

from jarilo.ops.convolution import Forward, InputGradient, WeightGradient
from jarilo.ops.epilogue import Divisor, Epilogue
from jarilo.ops.geometry import Geometry, compute_padding
from jarilo.ops.matmul import Matmul
from jarilo.ops.product import Product

__all__ = [
    "Divisor",
    "Epilogue",
    "Forward",
    "Geometry",
    "InputGradient",
    "Matmul",
    "Product",
    "WeightGradient",
    "compute_padding",
]
