"""The units that nets and training loops are made of."""

from jarilo.ops import compute_padding
from jarilo.units.compressor import GradientCompressor
from jarilo.units.control.decision import Decision
from jarilo.units.control.snapshotter import Snapshotter
from jarilo.units.layers.activation import Activation, GDActivation
from jarilo.units.layers.add import Add, GDAdd
from jarilo.units.layers.all2all import All2All, GDAll2All
from jarilo.units.layers.batch_norm import BatchNorm, GDBatchNorm
from jarilo.units.layers.concat import Concat, GDConcat
from jarilo.units.layers.conv import Conv, GDConv
from jarilo.units.layers.cutter import Cutter, GDCutter
from jarilo.units.layers.deconv import Deconv, GDDeconv
from jarilo.units.layers.depooling import Depooling, GDDepooling
from jarilo.units.layers.dropout import Dropout, GDDropout
from jarilo.units.layers.gradient import GradientUnit
from jarilo.units.layers.layer import Layer
from jarilo.units.layers.layer_norm import GDLayerNorm, LayerNorm
from jarilo.units.layers.minibatch import Minibatch
from jarilo.units.layers.multiply import GDMultiply, Multiply
from jarilo.units.layers.pooling import (
    AvgPooling,
    GDAvgPooling,
    GDGlobalAvgPooling,
    GDMaxPooling,
    GlobalAvgPooling,
    MaxAbsPooling,
    MaxPooling,
)
from jarilo.units.layers.response_norm import GDLocalResponseNorm, LocalResponseNorm
from jarilo.units.layers.stochastic_pooling import StochasticPooling
from jarilo.units.loaders.full_batch import FullBatchLoader
from jarilo.units.losses import EvaluatorBCE, EvaluatorMSE, EvaluatorSoftmax
from jarilo.units.rates import LearningRateAdjust
from jarilo.units.updates import (
    AdamWUpdate,
    GradientAccumulator,
    GradientClipper,
    LAMBUpdate,
    LANSUpdate,
    MuonUpdate,
    SGDUpdate,
)

__all__ = [
    "Activation",
    "AdamWUpdate",
    "Add",
    "All2All",
    "AvgPooling",
    "BatchNorm",
    "Concat",
    "Conv",
    "Cutter",
    "Decision",
    "Deconv",
    "Depooling",
    "Dropout",
    "EvaluatorBCE",
    "EvaluatorMSE",
    "EvaluatorSoftmax",
    "FullBatchLoader",
    "GDActivation",
    "GDAdd",
    "GDAll2All",
    "GDAvgPooling",
    "GDBatchNorm",
    "GDConcat",
    "GDConv",
    "GDCutter",
    "GDDeconv",
    "GDDepooling",
    "GDDropout",
    "GDGlobalAvgPooling",
    "GDLayerNorm",
    "GDLocalResponseNorm",
    "GDMaxPooling",
    "GDMultiply",
    "GlobalAvgPooling",
    "GradientAccumulator",
    "GradientClipper",
    "GradientCompressor",
    "GradientUnit",
    "LAMBUpdate",
    "LANSUpdate",
    "Layer",
    "LayerNorm",
    "LearningRateAdjust",
    "LocalResponseNorm",
    "MaxAbsPooling",
    "MaxPooling",
    "Minibatch",
    "Multiply",
    "MuonUpdate",
    "SGDUpdate",
    "Snapshotter",
    "StochasticPooling",
    "compute_padding",
]
