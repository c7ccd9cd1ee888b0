"""Convolutions, poolings and resizing, of signals and images that have their channels first."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jarilo import units
from jarilo.interop.onnx_import.builder import Builder, Constant
from jarilo.interop.onnx_import.graph import lacking, only
from jarilo.interop.onnx_import.values import Value
from jarilo.units import Layer

Numbers = Sequence[int] | None

# Where the pixels x of n lie among m, for a factor s.
_PLACES: dict[str, Callable[[Constant, int, int, float], Constant]] = {
    "half_pixel": lambda x, n, m, s: (x + 0.5) / s - 0.5,
    "pytorch_half_pixel": lambda x, n, m, s: ((x + 0.5) / s - 0.5) * (n > 1),
    "tf_half_pixel_for_nn": lambda x, n, m, s: (x + 0.5) / s,
    "align_corners": lambda x, n, m, s: x * (m - 1) / max(n - 1, 1),
    "asymmetric": lambda x, n, m, s: x / s,
}
_ROUNDINGS: dict[str, Callable[[Constant], Constant]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def conv(
    net: Builder,
    x: Value,
    kernels: Constant,
    bias: Constant | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    kind, window = _of_rank(x, units.Conv1D, units.Conv), kernels.shape[2:]
    strides, dilations = strides or [1] * len(window), dilations or [1] * len(window)
    reach = (np.array(window) - 1) * dilations + 1
    pads = _pads(auto_pad, pads, _overhang(net.shape, strides, reach, x.shape))
    layer = net.trained(
        kind,
        {"weights": _as_matrix(kernels), "bias": bias},
        **_settings(window, strides, pads),
        n_kernels=len(kernels),
        groups=group,
        dilation=_by_x_and_y(dilations),
        include_bias=bias is not None,
    )
    return _slid(x, layer)


def conv_transpose(
    net: Builder,
    x: Value,
    kernels: Constant,
    bias: Constant | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    only("dilations", dilations, 1)
    only("group", group, 1)
    kind, window = _of_rank(x, units.Deconv1D, units.Deconv), kernels.shape[2:]
    strides = strides or [1] * len(window)
    overhang = _overhang(x.shape, strides, window, net.shape)
    if output_shape is not None and auto_pad != "SAME_UPPER":
        auto_pad = "SAME_LOWER"
    starts = _pads(auto_pad, pads, overhang + (output_padding or 0))[: len(window)]
    layer = net.trained(
        kind,
        {"weights": _as_matrix(kernels), "bias": bias},
        **_settings(window, strides, [*starts, *np.maximum(overhang - starts, 0).tolist()]),
        output_sample_shape=(*net.shape[2:], net.shape[1]),
        average=False,
        include_bias=bias is not None,
    )
    return _slid(x, layer)


def pool(
    net: Builder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    storage_order: int = 0,  # of the winners' indices, which are refused
    strides: Numbers = None,
) -> Value:
    only("dilations", dilations, 1)
    strides = strides or [1] * len(kernel_shape)
    pads = _pads(auto_pad, pads, _overhang(net.shape, strides, kernel_shape, x.shape))
    settings = _settings(kernel_shape, strides, pads) | {"ceil_mode": bool(ceil_mode)}
    if net.node.operator == "MaxPool":
        return _slid(x, net.new(_of_rank(x, units.MaxPooling1D, units.MaxPooling), **settings))
    kind = _of_rank(x, units.AvgPooling1D, units.AvgPooling)
    return _slid(x, net.new(kind, **settings, count_padding=bool(count_include_pad)))


def resize(
    net: Builder,
    x: Value,
    roi: Constant | None = None,
    scales: Constant | None = None,
    sizes: Constant | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    antialias: int = 0,
    axes: Numbers = None,
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = 0,  # These three are for modes that are refused.
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Value:
    """It must take its values from the places where an Upsample does."""
    only("mode", mode, "nearest", "linear")
    only("coordinate_transformation_mode", coordinate_transformation_mode, *_PLACES)
    only("antialias", antialias, 0)
    only("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch")
    if net.graph.opset < 11:  # The factors came second, or before that as an attribute.
        scales = np.asarray(scales) if roi is None else roi
        coordinate_transformation_mode, nearest_mode = "asymmetric", "floor"
    factors = np.divide(net.shape, x.shape)
    if scales is not None and scales.size:
        factors[axes or slice(None)] = scales
    order = _spatial_order(x, factors != 1)
    is_aligned = mode == "linear" and coordinate_transformation_mode == "align_corners"
    for axis in order[1:-1]:
        pixels, counts = np.arange(net.shape[axis]), (net.shape[axis], x.shape[axis])
        places = _PLACES[coordinate_transformation_mode](pixels, *counts, factors[axis])
        if mode == "nearest":
            places, ours = (
                _ROUNDINGS[nearest_mode](places.round(5)),
                pixels * counts[1] // counts[0],
            )
        else:
            own = _PLACES["align_corners" if is_aligned else "half_pixel"]
            ours = own(pixels, *counts, counts[0] / counts[1])
        places, ours = np.clip([places, ours], 0, counts[1] - 1)
        if not np.allclose(places, ours, rtol=1e-6, atol=1e-6):
            rounding = f" and nearest_mode={nearest_mode}" * (mode == "nearest")
            raise lacking(
                f"{mode} resizing by {factors[axis]:g} from {counts[1]} to {counts[0]} with "
                f"coordinate_transformation_mode={coordinate_transformation_mode}{rounding}"
            )
    layer = net.new(
        units.Upsample,
        size=[net.shape[axis] for axis in order[1:-1]],
        mode="nearest" if mode == "nearest" else "bilinear",
        align_corners=is_aligned,
    )
    return x.through(layer, order)


def pad(
    net: Builder,
    x: Value,
    pads: Constant | Sequence[int],
    value: Constant | float = 0,
    axes: Constant | None = None,
    *,
    mode: str = "constant",
) -> Value:
    sides = np.zeros((2, x.rank), int)
    sides[:, slice(None) if axes is None else axes] = np.reshape(pads, (2, -1))
    if not sides.any():
        return x
    only("mode", mode, "constant")
    only("constant_value", value, 0)
    if sides.min() < 0:
        raise lacking("negative pads")
    order = _spatial_order(x, sides.sum(0) > 0)
    return x.through(net.new(units.Pad, padding=sides[:, order[-2:0:-1]].ravel()), order)


def reduce(
    net: Builder,
    x: Value,
    axes: Constant | Numbers = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    """The global poolings, and a mean, a maximum or a sum over any axes of a sample."""
    operator = net.node.operator
    if operator.startswith("Global"):
        axes = range(2, x.rank)
    elif axes is None or not len(axes):
        axes = () if noop_with_empty_axes else range(x.rank)
    gone = {x.axis(int(axis)) for axis in axes}
    count, channels = math.prod(x.shape[axis] for axis in gone), math.prod(net.shape[1:])
    if count == 1:
        return x.reshaped(net.shape)
    kept = [axis for axis in range(1, x.rank) if axis not in gone]
    x = x.transposed([0, *(axis for axis in x.layout() if axis in gone), *kept])
    if x.shape[-1] != channels or x.rank not in (3, 4):
        x = x.reshaped((x.batch, count, channels))
    kind = units.GlobalMaxPooling if "Max" in operator else units.GlobalAvgPooling
    y = Value.of(net.new(kind)(x.laid_out()), x.batch).reshaped(net.shape)
    return y.then(net.new(units.Affine, factor=count)) if operator == "ReduceSum" else y


def _spatial_order(x: Value, changes: Constant) -> list[int]:
    """An order of the axes that ends in one for which `changes` is false, to be the channels."""
    _of_rank(x, Layer, Layer)
    order = x.layout()
    still = [axis for axis in order[1:] if not changes[axis]]
    if changes[0] or not still:
        raise lacking("a change of the batch axis, or of all axes of a sample")
    return [*(axis for axis in order if axis != still[-1]), still[-1]]


def _of_rank(x: Value, for_signals: type[Layer], for_images: type[Layer]) -> type[Layer]:
    if x.rank not in (3, 4):
        raise lacking(f"this for samples of {x.shape[1:]}, which are neither signals nor images")
    return for_signals if x.rank == 3 else for_images


def _slid(x: Value, layer: Layer) -> Value:
    return x.through(layer, [0, *range(2, x.rank), 1])


def _as_matrix(kernels: Constant) -> Constant:
    return np.moveaxis(kernels, 1, -1).reshape(len(kernels), -1)


def _overhang(code: Sequence[int], strides: Any, window: Any, image: Sequence[int]) -> Constant:
    """How far the windows reach beyond the image, along each axis."""
    return (np.array(code[2:]) - 1) * strides + window - image[2:]


def _pads(auto_pad: str, pads: Numbers, overhang: Constant) -> list[int]:
    """Those before each axis, and then those after."""
    only("auto_pad", auto_pad, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    if not auto_pad.startswith("SAME"):
        return list(pads or [0, 0] * len(overhang))
    total = np.maximum(overhang, 0)
    halves = [total // 2, total - total // 2]
    return np.ravel(halves if auto_pad == "SAME_UPPER" else halves[::-1]).tolist()


def _settings(window: Sequence[int], strides: Sequence[int], pads: list[int]) -> dict[str, Any]:
    sizes = dict(zip(("kx", "ky"), window[::-1], strict=False))
    padding = np.reshape(pads, (2, -1))[:, ::-1].ravel()
    return {**sizes, "sliding": _by_x_and_y(strides), "padding": padding}


def _by_x_and_y(numbers: Sequence[int]) -> Any:
    return numbers[0] if len(numbers) == 1 else numbers[::-1]
