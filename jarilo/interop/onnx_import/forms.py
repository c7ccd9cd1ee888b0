"""The table of the operators that Jarilo has layers for.

A form takes the builder, the node's inputs in their order and its attributes by name, and gives the
node's result. An attribute that it has no parameter for is refused.
"""

from collections.abc import Callable
from typing import Any

from jarilo.interop.onnx_import import arithmetic, dense, shapes, windows
from jarilo.interop.onnx_import.arithmetic import activation

Form = Callable[..., Any]

# Any input of these may be a tensor or a constant.
JOINS: dict[str, Form] = {
    "Add": arithmetic.add,
    "Sum": arithmetic.add,
    "Sub": arithmetic.subtract,
    "Mul": arithmetic.multiply,
    "Max": arithmetic.bound,
    "Min": arithmetic.bound,
    "Concat": shapes.concat,
    "Gather": shapes.gather,
    "CastLike": shapes.cast,
}
# The others take a tensor, and then constants.
FORMS: dict[str, Form] = JOINS | {
    "Gemm": dense.gemm,
    "MatMul": dense.matmul,
    "BatchNormalization": dense.batch_norm,
    "LayerNormalization": dense.layer_normalization,
    "LRN": dense.response_norm,
    "Dropout": dense.dropout,
    "Softmax": dense.softmax,
    "LogSoftmax": dense.log_softmax,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    **dict.fromkeys(("MaxPool", "AveragePool"), windows.pool),
    **dict.fromkeys(("GlobalMaxPool", "GlobalAveragePool"), windows.reduce),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceSum"), windows.reduce),
    **dict.fromkeys(("Resize", "Upsample"), windows.resize),
    "Pad": windows.pad,
    **{x: activation(x.lower()) for x in ("Relu", "Tanh", "Sigmoid", "Softplus", "Asinh", "Mish")},
    "HardSwish": activation("hard_swish"),
    "Swish": activation("silu"),
    "HardSigmoid": arithmetic.hard_sigmoid,
    "LeakyRelu": arithmetic.leaky_relu,
    "PRelu": arithmetic.prelu,
    "Elu": arithmetic.elu,
    "Gelu": arithmetic.gelu,
    "Clip": arithmetic.clip,
    "Neg": arithmetic.negate,
    "Div": arithmetic.divide,
    "Pow": arithmetic.power,
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"), shapes.reshape),
    "Expand": shapes.expand,
    "Cast": shapes.cast,
    "Transpose": shapes.transpose,
    "DepthToSpace": shapes.depth_to_space,
    "Slice": shapes.slice_,
    "Split": shapes.split,
    # What `idioms` makes of several nodes
    "Activation": arithmetic.activate,
    "LayerNorm": dense.layer_norm,
}
