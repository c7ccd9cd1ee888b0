"""The types in a Veles `layers` list, and the layers that have their meanings."""

import math
from dataclasses import dataclass, field
from typing import Any

from jarilo.units import (
    Activation,
    All2All,
    AvgPooling,
    Conv,
    Cutter,
    Deconv,
    Depooling,
    Dropout,
    Layer,
    LocalResponseNorm,
    MaxAbsPooling,
    MaxPooling,
    StochasticPooling,
)


@dataclass(frozen=True)
class LayerType:
    layer: type[Layer]
    needed: tuple[str, ...] = ()  # keywords, by Veles' names
    optional: tuple[str, ...] = ()
    fixed: dict[str, Any] = field(default_factory=dict)
    depools: bool = False  # A Depooling follows at once.

    @property
    def keywords(self) -> tuple[str, ...]:
        return *self.needed, *self.optional


OUR_KEYWORDS = {"output_sample_shape": "outputs", "dropout_ratio": "ratio"}
# What a deconv may repeat of its conv.
MIRRORED = ("n_kernels", "kx", "ky", "padding", "sliding", "weights_transposed")

_FUSED = {"tanh": "scaled_tanh", "relu": "softplus", "str": "relu", "sigmoid": "sigmoid"}
_ALONE = {**_FUSED, "log": "asinh", "tanhlog": "tanhlog", "sincos": "sincos"}
_WEIGHTS = (
    *("include_bias", "weights_transposed"),
    *("weights_filling", "weights_stddev", "bias_filling", "bias_stddev"),
)


def _dense(activation: str) -> LayerType:
    return LayerType(All2All, ("output_sample_shape",), _WEIGHTS, {"activation": activation})


def _conv(activation: str) -> LayerType:
    optional = ("padding", "sliding", *_WEIGHTS)
    return LayerType(Conv, ("n_kernels", "kx", "ky"), optional, {"activation": activation})


def _pooling(layer: type[Layer], *, depools: bool = False, **fixed: Any) -> LayerType:
    return LayerType(layer, ("kx", "ky"), ("sliding",), fixed, depools)


TYPES = {
    "all2all": _dense("linear"),
    **{f"all2all_{theirs}": _dense(ours) for theirs, ours in _FUSED.items()},
    "softmax": _dense("linear"),  # The evaluator and `predict` take the softmax.
    "conv": _conv("linear"),
    **{f"conv_{theirs}": _conv(ours) for theirs, ours in _FUSED.items()},
    "deconv": LayerType(Deconv, optional=("unsafe_padding", "include_bias", *MIRRORED)),
    "max_pooling": _pooling(MaxPooling),
    "maxabs_pooling": _pooling(MaxAbsPooling),
    "avg_pooling": _pooling(AvgPooling),
    "stochastic_pooling": _pooling(StochasticPooling),
    "stochastic_abs_pooling": _pooling(StochasticPooling, by_magnitude=True),
    "stochastic_pool_depool": _pooling(StochasticPooling, depools=True),
    "stochastic_abs_pool_depool": _pooling(StochasticPooling, depools=True, by_magnitude=True),
    "depooling": LayerType(Depooling),
    **{
        f"activation_{theirs}": LayerType(Activation, fixed={"activation": ours})
        for theirs, ours in _ALONE.items()
    },
    "activation_mul": LayerType(Activation, ("factor",), fixed={"activation": "linear"}),
    "dropout": LayerType(Dropout, ("dropout_ratio",)),
    "norm": LayerType(LocalResponseNorm, optional=("n", "k", "alpha", "beta")),
    "cutter": LayerType(Cutter, ("padding",)),
}
MISSING_TYPES = ("all2all_resizable", "zero_filter", "LSTM", "rprop_gd")

# The magnitude that Veles expects of a layer's output, as `max_supposed`, where that is not 1.
_MAGNITUDES = {"scaled_tanh": 1.7159, "softplus": 10, "relu": 10}
_DENSE_GAINS = {"scaled_tanh": 9, "sigmoid": 1}


def initial_spread(layer: Conv | All2All) -> float:
    """Veles' default `weights_stddev` for a layer that has been linked."""
    (source,), narrowing = layer.sources, 3 if layer.weights_filling == "gaussian" else 1
    if isinstance(layer, All2All):
        gain = _DENSE_GAINS.get(layer.activation, 10)
        return min(math.sqrt(gain / sum(layer.weights_shape())) / narrowing, 0.5)
    magnitude = _MAGNITUDES.get(source.activation, 1) if isinstance(source, Conv | All2All) else 1
    return min(1 / (magnitude * math.sqrt(layer.fan_in()) * narrowing), 0.05)
