"""Opening an ONNX file, and finding what its inputs take."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner

from jarilo import validation
from jarilo.devices import Shape
from jarilo.errors import JariloValueError
from jarilo.interop.onnx_import.graph import Graph, cause_of
from jarilo.model.inputs import Shapes

# For a batch axis of any size, the one that is traced, and another that must give the same net.
_BATCHES = 2, 3


def read(file: Path, input_shape: Shapes | None) -> Graph:
    model = _load(file)
    given = {x.name for x in model.graph.initializer}  # Old files list them among the inputs.
    inputs = {x.name: x.type.tensor_type for x in model.graph.input if x.name not in given}
    if not inputs:
        raise JariloValueError("it has no inputs")
    stated = _by_name(input_shape, list(inputs))
    samples = {name: _sample_shape(name, x, stated.get(name)) for name, x in inputs.items()}
    fixed = {x.shape.dim[0].dim_value for x in inputs.values() if x.shape.dim} - {0, -1}
    if len(fixed) > 1:
        raise JariloValueError(f"its inputs must begin with one batch axis, not {sorted(fixed)}")
    types = {name: x.elem_type for name, x in inputs.items()}
    graph, *others = (Graph(model, samples, types, batch) for batch in fixed or _BATCHES)
    for other in others:
        graph.check_alike(other)
    return graph


def _load(file: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except OSError as error:
        raise JariloValueError(error.strerror or str(error)) from None
    except Exception:  # protobuf's, which is no package of ours
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise JariloValueError("it is no ONNX file, or it is cut short")
    try:
        onnx.load_external_data_for_model(model, str(file.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise JariloValueError(
            f"it has its weights in another file, which must lie whole beside it: {cause_of(error)}"
        ) from None
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _by_name(input_shape: Shapes | None, names: list[str]) -> dict[str, Shape]:
    if input_shape is None:
        return {}
    if not isinstance(input_shape, Mapping):
        if len(names) > 1:
            raise JariloValueError(f"input_shape must be a dict, for the inputs {names}")
        input_shape = {names[0]: input_shape}
    return {
        validation.choice("a key of input_shape", name, names): validation.integers(name, shape)
        for name, shape in input_shape.items()
    }


def _sample_shape(name: str, tensor: Any, stated: Shape | None) -> Shape:
    sizes = [x.dim_value if x.dim_value > 0 else x.dim_param or "?" for x in tensor.shape.dim[1:]]
    shown = f"({', '.join(map(str, sizes))})" if tensor.shape.dim else "no stated shape"
    if stated is None:
        if not tensor.shape.dim or any(isinstance(size, str) for size in sizes):
            raise JariloValueError(
                f"its input {name} takes samples of {shown}: give their sizes as input_shape"
            )
        return tuple(map(int, sizes))
    agree = (isinstance(x, str) or x == size for x, size in zip(sizes, stated, strict=True))
    if tensor.shape.dim and (len(sizes) != len(stated) or not all(agree)):
        raise JariloValueError(f"its input {name} takes samples of {shown}, not {stated}")
    return stated
