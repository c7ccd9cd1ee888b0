"""The matrix products behind dense layers and convolutions."""

from jarilo.units.products.convolution import Forward, InputGradient, WeightGradient
from jarilo.units.products.epilogue import Divisor, Epilogue
from jarilo.units.products.geometry import Geometry, compute_padding
from jarilo.units.products.matmul import Matmul
from jarilo.units.products.product import Product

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
