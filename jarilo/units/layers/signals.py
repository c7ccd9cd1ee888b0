"""Convolution and pooling of signals: samples of (length, channels)."""

from typing import Any

from jarilo import validation
from jarilo.units.layers.conv import Conv, GDConv
from jarilo.units.layers.declarations import setting
from jarilo.units.layers.deconv import Deconv, GDDeconv
from jarilo.units.layers.fusing import Fuses
from jarilo.units.layers.pooling import AvgPooling, GDAvgPooling, GDMaxPooling, MaxPooling
from jarilo.units.layers.spatial import OnSignals

_BACKWARD = Fuses.POST_OPS | Fuses.DERIVATIVE


class _Striding(OnSignals):
    sliding: Any = setting(validation.integer, 1)


class _Dilating(_Striding):
    dilation: Any = setting(validation.integer, 1)


class _Pooling(OnSignals):
    sliding: Any = setting(validation.integer, None)


class Conv1D(_Dilating, Conv, saved_as="Conv1D", fuses=Fuses.POST_OPS | Fuses.FOLDING):
    """Its kernels have the length `kx`, and `weights` is (n_kernels, kx * channels / groups)."""


class GDConv1D(_Dilating, GDConv, of=Conv1D, fuses=_BACKWARD):
    pass


class Deconv1D(_Striding, Deconv, saved_as="Deconv1D", fuses=Fuses.POST_OPS):
    """The transpose of the Conv1D with the same settings. By default it does not `average`."""

    output_sample_shape: Any = setting(validation.integers, None, count=2)


class GDDeconv1D(_Striding, GDDeconv, of=Deconv1D, fuses=_BACKWARD):
    pass


class MaxPooling1D(_Pooling, MaxPooling, saved_as="MaxPooling1D", fuses=Fuses.MEMORY):
    """The largest value in each window of length `kx`."""


class GDMaxPooling1D(_Pooling, GDMaxPooling, of=MaxPooling1D, fuses=Fuses.POST_OPS):
    pass


class AvgPooling1D(_Pooling, AvgPooling, saved_as="AvgPooling1D", fuses=Fuses.MEMORY):
    """The mean of each window of length `kx`."""


class GDAvgPooling1D(_Pooling, GDAvgPooling, of=AvgPooling1D, fuses=Fuses.POST_OPS):
    pass
