"""The units that nets and training loops are made of. One line here makes a unit public."""

# Sorting would give each name a line of its own.
# ruff: noqa: I001
from jarilo.ops import compute_padding as compute_padding
from jarilo.units.compressor import GradientCompressor as GradientCompressor
from jarilo.units.control.decision import Decision as Decision
from jarilo.units.control.snapshotter import Snapshotter as Snapshotter
from jarilo.units.layers.activation import Activation as Activation, GDActivation as GDActivation
from jarilo.units.layers.add import Add as Add, GDAdd as GDAdd
from jarilo.units.layers.all2all import All2All as All2All, GDAll2All as GDAll2All
from jarilo.units.layers.attention import Attention as Attention, GDAttention as GDAttention
from jarilo.units.layers.batch_norm import BatchNorm as BatchNorm, GDBatchNorm as GDBatchNorm
from jarilo.units.layers.concat import Concat as Concat, GDConcat as GDConcat
from jarilo.units.layers.conv import Conv as Conv, GDConv as GDConv
from jarilo.units.layers.declarations import (
    Filling as Filling,
    Role as Role,
    buffer as buffer,
    parameter as parameter,
    setting as setting,
)
from jarilo.units.layers.deconv import Deconv as Deconv, GDDeconv as GDDeconv
from jarilo.units.layers.depooling import Depooling as Depooling, GDDepooling as GDDepooling
from jarilo.units.layers.dropout import Dropout as Dropout, GDDropout as GDDropout
from jarilo.units.layers.edges import (
    Cutter as Cutter,
    GDCutter as GDCutter,
    GDPad as GDPad,
    Pad as Pad,
)
from jarilo.units.layers.elementwise import (
    Elementwise as Elementwise,
    GDElementwise as GDElementwise,
)
from jarilo.units.layers.embedding import Embedding as Embedding, GDEmbedding as GDEmbedding
from jarilo.units.layers.formulas import Affine as Affine, Clip as Clip
from jarilo.units.layers.fusing import Fuses as Fuses
from jarilo.units.layers.gradient import GradientUnit as GradientUnit
from jarilo.units.layers.layer import Layer as Layer, Packed as Packed
from jarilo.units.layers.layer_norm import (
    GDLayerNorm as GDLayerNorm,
    GDRMSNorm as GDRMSNorm,
    LayerNorm as LayerNorm,
    RMSNorm as RMSNorm,
)
from jarilo.units.layers.minibatch import Minibatch as Minibatch
from jarilo.units.layers.multiply import GDMultiply as GDMultiply, Multiply as Multiply
from jarilo.units.layers.pooling import (
    AvgPooling as AvgPooling,
    GDAvgPooling as GDAvgPooling,
    GDGlobalAvgPooling as GDGlobalAvgPooling,
    GDGlobalMaxPooling as GDGlobalMaxPooling,
    GDMaxPooling as GDMaxPooling,
    GlobalAvgPooling as GlobalAvgPooling,
    GlobalMaxPooling as GlobalMaxPooling,
    MaxAbsPooling as MaxAbsPooling,
    MaxPooling as MaxPooling,
)
from jarilo.units.layers.positions import GDPositions as GDPositions, Positions as Positions
from jarilo.units.layers.reshape import (
    Flatten as Flatten,
    GDPermute as GDPermute,
    Permute as Permute,
    Reshape as Reshape,
)
from jarilo.units.layers.response_norm import (
    GDLocalResponseNorm as GDLocalResponseNorm,
    LocalResponseNorm as LocalResponseNorm,
)
from jarilo.units.layers.scale import GDScale as GDScale, Scale as Scale
from jarilo.units.layers.signals import (
    AvgPooling1D as AvgPooling1D,
    Conv1D as Conv1D,
    Deconv1D as Deconv1D,
    GDAvgPooling1D as GDAvgPooling1D,
    GDConv1D as GDConv1D,
    GDDeconv1D as GDDeconv1D,
    GDMaxPooling1D as GDMaxPooling1D,
    MaxPooling1D as MaxPooling1D,
)
from jarilo.units.layers.softmax import GDSoftmax as GDSoftmax, Softmax as Softmax
from jarilo.units.layers.stochastic_pooling import StochasticPooling as StochasticPooling
from jarilo.units.layers.swiglu import GDSwiGLU as GDSwiGLU, SwiGLU as SwiGLU
from jarilo.units.layers.token_pooling import (
    GDTokenPooling as GDTokenPooling,
    GDUnpack as GDUnpack,
    TokenPooling as TokenPooling,
    Unpack as Unpack,
)
from jarilo.units.layers.tokens import (
    GDTokenEmbedding as GDTokenEmbedding,
    TokenEmbedding as TokenEmbedding,
)
from jarilo.units.layers.upsample import GDUpsample as GDUpsample, Upsample as Upsample
from jarilo.units.layers.vocabulary import Vocabulary as Vocabulary
from jarilo.units.loaders.full_batch import FullBatchLoader as FullBatchLoader
from jarilo.units.losses import (
    ElementwiseEvaluator as ElementwiseEvaluator,
    EvaluatorBCE as EvaluatorBCE,
    EvaluatorHuber as EvaluatorHuber,
    EvaluatorMAE as EvaluatorMAE,
    EvaluatorMSE as EvaluatorMSE,
    EvaluatorSoftmax as EvaluatorSoftmax,
)
from jarilo.units.rates import LearningRateAdjust as LearningRateAdjust
from jarilo.units.updates import (
    AdamWUpdate as AdamWUpdate,
    GradientAccumulator as GradientAccumulator,
    GradientClipper as GradientClipper,
    LAMBUpdate as LAMBUpdate,
    LANSUpdate as LANSUpdate,
    MuonUpdate as MuonUpdate,
    SGDUpdate as SGDUpdate,
)
