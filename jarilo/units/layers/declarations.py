"""What a layer declares in the body of its class."""

from enum import Enum


class Role(str, Enum):
    """What a parameter is for. Optimizers choose its decay and its kind of step by that."""

    MATRIX = "matrix"
    BIAS = "bias"
    SCALE = "scale"
    TABLE = "table"
    STATISTIC = "statistic"  # The layer itself changes it, with no gradient. Ranks average it.
