"""What layers should compute, in PyTorch and in naive loops. Nothing here imports Jarilo."""

from collections import defaultdict

import numpy as np
import torch
from torch.nn import functional

ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "scaled_tanh": lambda x: 1.7159 * torch.tanh(0.6666 * x),
    "sigmoid": torch.sigmoid,
    "softplus": lambda x: functional.softplus(x, threshold=100),
    "leaky_relu": functional.leaky_relu,
    "asinh": torch.asinh,
    "tanhlog": lambda x: torch.where(
        x.abs() <= 3,
        1.7159 * torch.tanh(0.6666 * x),
        x.sign() * 0.242528761112 * torch.log(305.459953195 * x.abs().clamp(min=3)),
    ),
    "relu6": functional.relu6,
    # PyTorch's own has a slope of one sixth in float32, whatever the type.
    "hard_sigmoid": lambda x: functional.relu6(x + 3) / 6,
    "hard_swish": functional.hardswish,
    "elu": functional.elu,
    "silu": functional.silu,
    "mish": functional.mish,
    # So written, it keeps the far tail, and does not overflow.
    "gelu_tanh": lambda x: x * torch.sigmoid((8 / np.pi) ** 0.5 * cubic(x.clamp(-99, 99))),
    "gelu": lambda x: x * torch.erfc(-x * 0.5**0.5) / 2,  # PyTorch's own loses the far tail.
    "sincos": lambda x: torch.where(
        torch.arange(x[0].numel()).reshape(x.shape[1:]) % 2 == 1, x.sin(), x.cos()
    ),
}


def cubic(x):
    return x + 0.044715 * x**3


def spread(value, count):
    return (value,) * count if isinstance(value, int) else tuple(value)


# PyTorch. Each takes tensors in Jarilo's layouts, with a row of weights for each kernel.


def torch_conv(x, w, kx, ky, padding, sliding, groups=1, dilation=(1, 1)):
    left, top, right, bottom = padding
    kernels = w.reshape(len(w), ky, kx, -1).permute(0, 3, 1, 2)
    padded = functional.pad(x.permute(0, 3, 1, 2), (left, right, top, bottom))
    y = functional.conv2d(padded, kernels, None, sliding[::-1], 0, dilation[::-1], groups)
    return y.permute(0, 2, 3, 1)


def torch_deconv(x, w, kx, ky, padding, sliding, height, width):
    left, top, right, bottom = padding
    kernels = w.reshape(len(w), ky, kx, -1).permute(0, 3, 1, 2)
    whole = functional.conv_transpose2d(x.permute(0, 3, 1, 2), kernels, stride=sliding[::-1])
    whole = functional.pad(whole, (0, left + width + right, 0, top + height + bottom))
    return whole[:, :, top : top + height, left : left + width].permute(0, 2, 3, 1)


def torch_pooling(kind, x, settings):
    """PyTorch pads opposite sides alike, and by at most half a window."""
    size, planes = (settings["ky"], settings["kx"]), x.permute(0, 3, 1, 2)
    windows = {
        "stride": spread(settings.get("sliding", size[::-1]), 2)[::-1],
        "padding": spread(settings.get("padding", 0), 4)[1::-1],
        "ceil_mode": settings.get("ceil_mode", True),
    }
    if kind == "AvgPooling":
        counts = settings.get("count_padding", False)
        y = functional.avg_pool2d(planes, size, **windows, count_include_pad=counts)
    else:
        merits = planes.abs() if kind == "MaxAbsPooling" else planes
        _, winners = functional.max_pool2d(merits, size, **windows, return_indices=True)
        y = planes.flatten(2).gather(2, winners.flatten(2)).reshape(winners.shape)
    return y.permute(0, 2, 3, 1)


def torch_activation(x, s):
    if (factor := s.get("factor")) is None:
        return x
    is_leaky = s.pop("activation") == "leaky_relu"
    return functional.leaky_relu(x, factor) if is_leaky else factor * x


def torch_cutter(x, s):
    left, top, right, bottom = spread(s["padding"], 4)
    return functional.pad(x, (0, 0, -left, -right, -top, -bottom))


def windows_of(s):
    return s["kx"], s["ky"], spread(s.get("padding", 0), 4), spread(s.get("sliding", 1), 2)


def averaged_deconv(x, w, s, shape):
    y = torch_deconv(x, w, *windows_of(s), *shape[1:3])
    if not s.get("average", True):
        return y
    ones = torch.ones_like(x[..., :1]), torch.ones_like(w[:1])
    return y / torch_deconv(*ones, *windows_of(s), *shape[1:3]).clamp(min=1)


def torch_global(reduction, x, s):
    return reduction(x, tuple(range(1, x.ndim - 1)), keepdim=s.get("keep_axes", False))


def torch_pad(x, s):
    sides = spread(s["padding"], 2 * (x.ndim - 2))
    return functional.pad(x, (0, 0, *(sides if x.ndim == 3 else (*sides[::2], *sides[1::2]))))


def torch_upsample(x, s):
    mode = s.get("mode", "nearest")
    more = {} if mode == "nearest" else {"align_corners": s.get("align_corners", False)}
    mode = "linear" if more and x.ndim == 3 else mode
    factor = s.get("factor") and spread(s["factor"], x.ndim - 2)[::-1]
    y = functional.interpolate(x.movedim(-1, 1), s.get("size"), factor, mode, **more)
    return y.movedim(1, -1)


def torch_multiply(xs):
    depth = max(x.ndim for x in xs)
    a, b = (x.reshape(len(x), *[1] * (depth - x.ndim), *x.shape[1:]) for x in xs)
    return a * b


# By the name of a layer's class, its output before any bias and activation. Each is given the first
# input x, all inputs xs, the weights w, all parameters p, the settings s and the output's shape.
LAYERS = {
    "Activation": lambda x, s, **_: torch_activation(x, s),
    "Add": lambda xs, **_: sum(xs),
    "All2All": lambda x, w, s, **_: (x.flatten(1) if s.get("flatten", True) else x) @ w.T,
    "Concat": lambda xs, s, **_: torch.cat(xs, s.get("axis", -1)),
    "Conv": lambda x, w, s, **_: torch_conv(
        x, w, *windows_of(s), s.get("groups", 1), spread(s.get("dilation", 1), 2)
    ),
    "Cutter": lambda x, s, **_: torch_cutter(x, s),
    "Deconv": lambda x, w, s, shape, **_: averaged_deconv(x, w, s, shape),
    "Embedding": lambda x, w, **_: functional.embedding(x.long(), w),
    "Multiply": lambda xs, **_: torch_multiply(xs),
    "Affine": lambda x, s, **_: x * s["factor"] + s["offset"],
    "Clip": lambda x, s, **_: x.clamp(s.get("low"), s.get("high")),
    "Flatten": lambda x, **_: x.flatten(1),
    "GlobalAvgPooling": lambda x, s, **_: torch_global(torch.mean, x, s),
    "GlobalMaxPooling": lambda x, s, **_: torch_global(torch.amax, x, s),
    "Pad": lambda x, s, **_: torch_pad(x, s),
    "Permute": lambda x, s, **_: x.permute(s["axes"]),
    "Reshape": lambda x, s, **_: x.reshape(len(x), *s["shape"]),
    "Scale": lambda x, p, **_: x * p["scale"] + p.get("shift", 0),
    "Softmax": lambda x, **_: x.softmax(-1),
    "Upsample": lambda x, s, **_: torch_upsample(x, s),
    **{
        kind: lambda x, s, kind=kind, **_: torch_pooling(kind, x, s)
        for kind in ("AvgPooling", "MaxAbsPooling", "MaxPooling")
    },
}


def torch_output(kind, settings, inputs, parameters, shape):
    settings, w = dict(settings), parameters.get("weights")
    w = w.T if settings.get("weights_transposed") else w
    y = LAYERS[kind](x=inputs[0], xs=inputs, w=w, s=settings, shape=shape, p=parameters)
    y = ACTIVATIONS[settings.get("activation", "linear")](y + parameters.get("bias", 0))
    if kind == "All2All" and settings.get("flatten", True):
        return y.reshape(len(y), *np.atleast_1d(settings["outputs"]))
    return y


# Naive loops


def taps(height, width, kx, ky, padding, sliding):
    """Each window (i, j) with each of its taps (p, q) that lies on a pixel (y, x)."""
    left, top, right, bottom = padding
    for i, first_y in enumerate(range(-top, height + bottom - ky + 1, sliding[1])):
        for j, first_x in enumerate(range(-left, width + right - kx + 1, sliding[0])):
            for p in range(ky):
                for q in range(kx):
                    if 0 <= first_y + p < height and 0 <= first_x + q < width:
                        yield i, j, p, q, first_y + p, first_x + q


def naive_conv(image, w, error, kx, ky, padding, sliding):
    """The output, and the gradients of the input and of the weights."""
    kernels = w.reshape(len(w), ky, kx, -1)
    code, err_image, gradient = np.zeros_like(error), np.zeros_like(image), np.zeros_like(kernels)
    for i, j, p, q, y, x in taps(*image.shape[1:3], kx, ky, padding, sliding):
        code[:, i, j] += image[:, y, x] @ kernels[:, p, q].T
        err_image[:, y, x] += error[:, i, j] @ kernels[:, p, q]
        gradient[:, p, q] += error[:, i, j].T @ image[:, y, x]
    return code, err_image, gradient.reshape(w.shape)


def naive_hits(shape, kx, ky, padding, sliding):
    hits = np.zeros(shape, int)
    for *_, y, x in taps(*shape[1:3], kx, ky, padding, sliding):
        hits[:, y, x] += 1
    return hits


def naive_deconv(code, w, error, *windows):
    """The same three for the Deconv that averages by hits."""
    divisor = np.maximum(naive_hits(error.shape, *windows), 1)
    err_code, image, gradient = naive_conv(error / divisor, w, code, *windows)
    return image / divisor, err_code, gradient


class VelesRule:
    """Veles' update of one matrix with a row for each kernel, value by value."""

    def __init__(self, weights):
        self.weights = np.atleast_2d(weights).copy()
        self.moment, self.accumulated = np.zeros_like(self.weights), np.zeros_like(self.weights)

    def step(self, gradient, settings):
        s = defaultdict(
            float, {"learning_rate": 0.01, "gd_beta": 1, "apply_gradient": 1} | settings
        )
        old, gradient = self.weights.copy(), np.atleast_2d(gradient)
        for at in np.ndindex(old.shape):
            w, mix = old[at], s["l1_vs_l2"]
            decay = s["weights_decay"] * ((1 - mix) * w + 0.5 * mix * np.sign(w))
            ortho = s["factor_ortho"] / len(old) * (sum(old[:, at[1]]) - w)
            step = -s["learning_rate"] * (gradient[at] + decay + ortho)
            if s["accumulate_gradient"]:
                self.accumulated[at] = s["acc_alpha"] * step + s["acc_beta"] * self.accumulated[at]
                step = s["gd_alpha"] * self.accumulated[at] + s["gd_beta"] * step
            if s["gradient_moment"]:
                step = self.moment[at] = step + s["gradient_moment"] * self.moment[at]
            if s["apply_gradient"]:
                self.weights[at] += step


def bias_settings(settings):
    own = {name[:-5]: value for name, value in settings.items() if name.endswith("_bias")}
    return settings | {"weights_decay": 0} | own
