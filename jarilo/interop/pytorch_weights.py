"""Weights from a safetensors file that PyTorch wrote: their names, types and layouts."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from jarilo.data.names import listed
from jarilo.devices import Array, Shape
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.model.weights import state
from jarilo.units import All2All, AvgPooling, Conv, Deconv, Layer
from jarilo.units.layers.normalization import Normalization
from jarilo.units.layers.pooling import Pooling
from jarilo.units.layers.weighted import WeightedLayer

Values = NDArray[Any]
Tensor = Mapping[str, Any]  # as safetensors gives it: a dtype's name, a shape and bytes

_NORMALIZATION_NAMES = {"scale": "weight", "shift": "bias", "running_variance": "running_var"}
_STORED_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class _Slot:
    """One of our Arrays, with the shape that PyTorch gives it and the way to our layout."""

    array: Array
    shape: Shape
    convert: Callable[[Values], Values] = np.asarray


def load(
    layers: Sequence[Layer],
    path: Path,
    dtype: str,
    rename: Mapping[str, str],
    leave_out: str | Iterable[str],
) -> set[Layer]:
    """Fill layers' parameters and statistics and return those layers, or name every fault."""
    left_out = _checked_names(rename, leave_out)
    stored, slots = _read(path), dict(pair for layer in layers for pair in _slots(layer))
    tensors, faults = _renamed(stored, rename)
    if idle := [name for name in left_out if not _under([name], [*tensors, *slots])]:
        faults.append(f"leave_out names nothing in the net or the file: {listed(idle)}")
    for name in _under(left_out, [*tensors, *slots]):
        tensors.pop(name, None)
        slots.pop(name, None)

    served = {slot.array for name, slot in slots.items() if name in tensors}
    if missing := [name for name, slot in slots.items() if slot.array not in served]:
        faults.append(f"the file lacks {listed(missing)}")
    if extra := sorted(tensors.keys() - slots.keys()):
        faults.append(f"the net has no place for {listed(extra)}")
    loaded: dict[Array, Values] = {}
    for name, slot in slots.items():
        if name in tensors:
            try:
                values = _converted(tensors[name], slot, dtype)
            except JariloValueError as error:
                faults.append(f"{name} {error}")
                continue
            if not np.array_equal(loaded.setdefault(slot.array, values), values):
                faults.append(f"{name} differs from the tensor that the net ties it to")
    faults += _unlike_pytorch(layers, tensors)
    if faults:
        advice = "Layers are matched by name; see load_pytorch's rename and leave_out."
        raise JariloValueError("\n  ".join([f"{path} does not fit the net:", *faults, advice]))

    for array, values in loaded.items():
        array.assign(values)
    return {x for x in layers if loaded.keys() & state([x]).values()}


def _unlike_pytorch(layers: Sequence[Layer], names: Collection[str]) -> Iterator[str]:
    """Our defaults that would give other results than PyTorch's, with no shape to show it."""
    # A dense layer's weights vouch for the size of the images that it flattens.
    dense = (x for x in layers if isinstance(x, All2All) and f"{x.label}.weight" in names)
    is_size_known = any(math.prod(x.input.shape[1:-1]) > 1 for x in dense)
    for layer in layers:
        if f"{layer.label}.weight" in names and _averages(layer):
            yield f"{layer.label} averages windows that PyTorch sums: give it average=False"
        if not isinstance(layer, Pooling):
            continue
        windows, given = layer.windows(), layer._given_settings
        overhangs = replace(windows, ceil_mode=False).pooled_shape != windows.pooled_shape
        if overhangs and "ceil_mode" not in given and not is_size_known:
            yield (
                f"{layer.label} keeps windows that overhang, which PyTorch drops by default: "
                "give it ceil_mode=False, or True if the module has that"
            )
        omits_padding = isinstance(layer, AvgPooling) and not layer.count_padding
        if omits_padding and any(layer.padding) and "count_padding" not in given:
            yield (
                f"{layer.label} leaves its padding out, which PyTorch counts by default: "
                "give it count_padding=True, or False if the module has that"
            )


def _averages(layer: Layer) -> bool:
    """Windows that do not overlap have nothing to average."""
    return isinstance(layer, Deconv) and bool(layer.average and layer.geometry().hits().max() > 1)


def _checked_names(rename: Mapping[str, str], leave_out: str | Iterable[str]) -> list[str]:
    is_one = isinstance(leave_out, str) or not isinstance(leave_out, Iterable)
    names: list[Any] = [leave_out] if is_one else list(leave_out)
    if not isinstance(rename, Mapping):
        raise JariloTypeError(f"rename must map the file's names to the net's, not be {rename!r}")
    for name in (*names, *rename, *rename.values()):
        if not isinstance(name, str):
            raise JariloTypeError(f"rename and leave_out take names as text, not {name!r}")
    return names


def _read(path: Path) -> dict[str, Tensor]:
    try:
        # The second checks the header, so that another kind of file is not read whole first.
        with path.open("rb") as file, safetensors.safe_open(path, framework="numpy"):
            tensors = safetensors.deserialize(file.read())  # type: ignore[no-untyped-call]
    except OSError as error:
        raise JariloValueError(f"cannot read {path}: {error.strerror or error}") from error
    except safetensors.SafetensorError as error:
        raise JariloValueError(
            f"{path} is not a whole safetensors file ({error}): in PyTorch, write one with "
            "safetensors.torch.save_file(model.state_dict(), path)"
        ) from error
    return {name: x for name, x in tensors if name.rpartition(".")[2] != "num_batches_tracked"}


def _under(modules: Sequence[str], names: Iterable[str]) -> list[str]:
    """The names that lie in one of these modules, or are one. "" is the whole model."""
    heads = tuple(module and f"{module}." for module in modules)
    return [name for name in names if f"{name}.".startswith(heads)]


def _renamed(
    stored: Mapping[str, Tensor], rename: Mapping[str, str]
) -> tuple[dict[str, Tensor], list[str]]:
    """The tensors by the net's names, and the faults. The longest rule that fits is used."""
    tensors, faults = {}, []
    if idle := [old for old in rename if not _under([old], stored)]:
        faults.append(f"rename names nothing in the file: {listed(idle)}")
    for name in sorted(stored):
        old = max((old for old in rename if _under([old], [name])), key=len, default="")
        new = f"{rename.get(old, '')}.{name[len(old) :].lstrip('.')}".strip(".")
        if new in tensors:
            faults.append(f"rename gives two tensors the name {new}")
        tensors[new] = stored[name]
    return tensors, faults


def _converted(tensor: Tensor, slot: _Slot, dtype: str) -> Values:
    kind, shape = tensor["dtype"], tuple(tensor["shape"])
    if shape != slot.shape:
        raise JariloValueError(f"has shape {shape}, and the net needs {slot.shape}")
    if kind not in _STORED_TYPES:
        raise JariloValueError(f"is of type {kind}, and not one of {listed(_STORED_TYPES)}")
    values = np.frombuffer(tensor["data"], _STORED_TYPES[kind]).reshape(shape)
    if kind == "BF16":  # the upper half of a float32
        values = (values.astype(np.uint32) << 16).view(np.float32)
    if not (np.abs(values) <= np.finfo(dtype).max).all():
        raise JariloValueError(f"holds values that are not finite in {dtype}")
    return slot.convert(values).astype(np.promote_types(values.dtype, dtype))


def _slots(layer: Layer) -> Iterator[tuple[str, _Slot]]:
    if not isinstance(layer, WeightedLayer):
        layer.create_parameters()  # Weights are left undrawn, for the seed of the fit to come.
    names = _NORMALIZATION_NAMES if isinstance(layer, Normalization) else {"weights": "weight"}
    shapes = layer.parameter_shapes()
    for name in (*layer.parameter_names(), *layer.statistic_names()):
        array = getattr(layer, name)
        slot = _Slot(array, shapes.get(name, array.shape))
        if isinstance(layer, Conv | Deconv) and name == "weights":
            slot = _kernels(layer)
        elif name == "running_variance":
            slot = replace(slot, convert=_variances)
        elif isinstance(layer, All2All) and name in ("weights", "bias"):
            slot = _dense_weights(layer) if name == "weights" else _dense_bias(layer)
        yield f"{layer.label}.{names.get(name, name)}", slot


def _variances(values: Values) -> Values:
    if (values < 0).any():
        raise JariloValueError("holds a negative variance")
    return values


def _kernels(layer: Conv | Deconv) -> _Slot:
    """Conv2d and ConvTranspose2d both have (the code's channels, the image's, ky, kx)."""
    geometry = layer.geometry()
    channels = geometry.image_shape[3] // geometry.groups

    def convert(kernels: Values) -> Values:
        matrix = kernels.transpose(0, 2, 3, 1).reshape(len(kernels), -1)
        return matrix.T if layer.weights_transposed else matrix

    return _Slot(layer.weights, (geometry.n_kernels, channels, geometry.ky, geometry.kx), convert)


def _dense_weights(layer: All2All) -> _Slot:
    rows, columns = _flat_order(layer.output), _flat_order(layer.input)

    def convert(weights: Values) -> Values:
        matrix = weights[np.ix_(rows, columns)]
        return matrix.T if layer.weights_transposed else matrix

    return _Slot(layer.weights, (len(rows), len(columns)), convert)


def _dense_bias(layer: All2All) -> _Slot:
    rows = _flat_order(layer.output)
    return _Slot(layer.bias, rows.shape, lambda bias: bias[rows])


def _flat_order(samples: Array) -> Values:
    """Where each value of our flattened sample lies in PyTorch's, which has channels first."""
    places = np.arange(samples.size // samples.shape[0])
    return places.reshape(samples.shape[3], -1).T.ravel() if len(samples.shape) == 4 else places
